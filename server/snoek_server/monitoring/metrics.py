"""Prometheus metrics, made at each scrape from the counts of the models that are loaded then."""

import asyncio
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import accumulate

from fastapi import APIRouter, Request, Response
from prometheus_client import PROCESS_COLLECTOR, generate_latest
from prometheus_client.metrics_core import (
    CounterMetricFamily,
    GaugeMetricFamily,
    HistogramMetricFamily,
    Metric,
    UnknownMetricFamily,
)
from prometheus_client.registry import Collector
from prometheus_client.utils import floatToGoString

from snoek_server import failures
from snoek_server.scheduling.queue import Queue
from snoek_server.scheduling.statistics import BOUNDS, MAX_BATCH_SIZE, Statistics, Times
from snoek_server.service import Service

_LABELS = ["model", "version"]
_TEXT_FORMAT = "text/plain; version=0.0.4; charset=utf-8"
_SECONDS = [*map(floatToGoString, BOUNDS), "+Inf"]
_ROWS = [2**power for power in range(MAX_BATCH_SIZE.bit_length() - 1)]


@dataclass(frozen=True)
class _Model:
    labels: list[str]
    statistics: Statistics
    waiting: int
    rows: int
    runs: int

    @classmethod
    def of(cls, queue: Queue) -> "_Model":
        model = queue.model
        labels = [model.name.encode(errors="backslashreplace").decode(), model.version]
        return cls(labels, queue.statistics, queue.depth, model.pool.rows, model.pool.runs)


def routes(service: Service) -> APIRouter:
    router = APIRouter(tags=["server"])

    @router.get("/metrics", response_class=Response)
    async def metrics(http: Request) -> Response:
        """For Prometheus. `?triton=false` leaves Triton's names out."""
        triton = http.query_params.get("triton", "").lower() not in ("false", "0")
        models = [*map(_Model.of, service.queues())]
        scrape = _Scrape(models, service.server_ready(), service.repository.failures, triton)
        # With hundreds of models, the writing would hold requests up.
        return Response(await asyncio.to_thread(generate_latest, scrape), media_type=_TEXT_FORMAT)

    return router


@dataclass(frozen=True)
class _Scrape(Collector):
    models: list[_Model]
    ready: bool
    failed: int
    triton: bool

    def collect(self) -> Iterator[Metric]:
        yield from self._own()
        if self.triton:
            yield from self._tritons()
        yield from PROCESS_COLLECTOR.collect()

    def _own(self) -> Iterator[Metric]:
        yield GaugeMetricFamily("snoek_ready", "1 while the server is ready.", self.ready)
        yield GaugeMetricFamily("snoek_failed_models", "Models that failed to load.", self.failed)
        errors = CounterMetricFamily("snoek_errors", "Errors sent to callers.", labels=["code"])
        for code, count in failures.SENT.items():
            errors.add_metric([code.name], count)
        yield errors
        yield self._each(CounterMetricFamily, "snoek_requests", "Requests that succeeded.", _good)
        yield self._failures(CounterMetricFamily, "snoek_request_failures", str.lower)
        yield self._each(
            CounterMetricFamily,
            "snoek_rows",
            "Rows that were answered.",
            lambda x: x.statistics.rows,
        )
        yield self._each(GaugeMetricFamily, "snoek_queue_depth", _WAITING, lambda x: x.waiting)
        yield self._times(
            "request", "From a request's acceptance to its result.", lambda x: x.whole
        )
        yield self._times("queue", "From a request's acceptance to its run.", lambda x: x.queue)
        yield self._times("compute", "The run that a request was part of.", lambda x: x.compute)
        sizes = HistogramMetricFamily("snoek_batch_rows", "The rows of each batch.", labels=_LABELS)
        for model in self.models:
            batches = model.statistics.batches.copy().items()
            buckets = [(f"{x}.0", sum(y.count for rows, y in batches if rows <= x)) for x in _ROWS]
            buckets.append(("+Inf", sum(total.count for _, total in batches)))
            sizes.add_metric(model.labels, buckets, model.statistics.rows)
        yield sizes

    def _tritons(self) -> Iterator[Metric]:
        """Untyped, since the name of a counter would have to end in _total."""
        yield self._failures(UnknownMetricFamily, "nv_inference_request_failure", str.upper)
        for name, (text, value) in _TRITON.items():
            yield self._each(UnknownMetricFamily, f"nv_inference_{name}", text, value)

    def _each(
        self, kind: "_Kind", name: str, text: str, value: Callable[[_Model], float]
    ) -> Metric:
        family = kind(name, text, labels=_LABELS)
        for model in self.models:
            family.add_metric(model.labels, value(model))
        return family

    def _failures(self, kind: "_Kind", name: str, spell: Callable[[str], str]) -> Metric:
        family = kind(name, "Requests that failed.", labels=[*_LABELS, "reason"])
        for model in self.models:
            for reason, count in model.statistics.failures.items():
                family.add_metric([*model.labels, spell(reason)], count)
        return family

    def _times(self, name: str, text: str, times_in: Callable[[Statistics], Times]) -> Metric:
        family = HistogramMetricFamily(f"snoek_{name}_seconds", text, labels=_LABELS)
        for model in self.models:
            times = times_in(model.statistics)
            buckets = list(zip(_SECONDS, accumulate(times.counts[:]), strict=True))
            family.add_metric(model.labels, buckets, times.seconds)
        return family


def _good(model: _Model) -> int:
    return model.statistics.whole.total().count


_Kind = type[CounterMetricFamily | GaugeMetricFamily | UnknownMetricFamily]
_WAITING = "Requests that wait for a run."
_TRITON: dict[str, tuple[str, Callable[[_Model], float]]] = {
    "request_success": ("Requests that succeeded.", _good),
    "count": ("Rows that were run.", lambda x: x.rows),
    "exec_count": ("Runs of the model.", lambda x: x.runs),
    "pending_request_count": (_WAITING, lambda x: x.waiting),
    "request_duration_us": ("Queue and compute.", lambda x: x.statistics.whole.seconds * 1e6),
    "queue_duration_us": ("Time in the queue.", lambda x: x.statistics.queue.seconds * 1e6),
    "compute_infer_duration_us": ("Time in runs.", lambda x: x.statistics.compute.seconds * 1e6),
    "compute_input_duration_us": ("0, since copying in is part of a run.", lambda _: 0),
    "compute_output_duration_us": ("0, since copying out is part of a run.", lambda _: 0),
}
