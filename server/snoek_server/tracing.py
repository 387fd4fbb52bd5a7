"""OpenTelemetry traces, sent over OTLP. The SDK reads its own OTEL_* variables, as for sampling."""

import threading
import time
from collections.abc import Mapping
from typing import Any

from snoek_server.extras import needs_extra
from snoek_server.settings import InvalidSettings

with needs_extra("otel", "--otlp-endpoint"):
    from opentelemetry import trace
    from opentelemetry.context import Context
    from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
    from opentelemetry.sdk.resources import SERVICE_NAME, Resource
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import BatchSpanProcessor
    from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

_PATH = "/v1/traces"
_FLUSH_SECONDS = 3

_parent_in = TraceContextTextMapPropagator().extract


class Tracer:
    def __init__(self, endpoint: str) -> None:
        if not endpoint.lower().startswith(("http://", "https://")):
            raise InvalidSettings("--otlp-endpoint needs a URL such as http://localhost:4318.")
        resource = Resource.create()
        if str(resource.attributes[SERVICE_NAME]).startswith("unknown_service"):
            resource = Resource.create({SERVICE_NAME: "snoek"})
        exporter = OTLPSpanExporter(endpoint.rstrip("/").removesuffix(_PATH) + _PATH)
        self._provider = TracerProvider(resource=resource, shutdown_on_exit=False)
        self._provider.add_span_processor(BatchSpanProcessor(exporter))
        self._tracer = self._provider.get_tracer("snoek")

    def begin(self, name: str, headers: Mapping[str, str]) -> "Trace | None":
        """None if it is not sampled."""
        parent = _parent_in(headers, Context())
        span = self._tracer.start_span(name, parent, trace.SpanKind.SERVER)
        return Trace(self._tracer, span) if span.is_recording() else None

    def close(self) -> None:
        """Send what is left, but let no absent collector hold up the exit."""
        flushing = threading.Thread(target=self._provider.shutdown, daemon=True)
        flushing.start()
        flushing.join(_FLUSH_SECONDS)


class Trace:
    """A request's span."""

    def __init__(self, tracer: trace.Tracer, span: trace.Span) -> None:
        self._tracer, self._span = tracer, span
        self._epoch = time.time_ns() - time.monotonic_ns()
        self.id = trace.format_trace_id(span.get_span_context().trace_id)

    def add(self, name: str, start: float, end: float, attributes: Mapping[str, Any]) -> None:
        """A part of it that is over, by the monotonic clock."""
        first, last = (self._epoch + round(seconds * 1e9) for seconds in (start, end))
        inside = trace.set_span_in_context(self._span)
        self._tracer.start_span(name, inside, attributes=attributes, start_time=first).end(last)

    def end(self, name: str, attributes: Mapping[str, Any], *, failed: bool) -> None:
        self._span.update_name(name)
        self._span.set_attributes(attributes)
        if failed:
            self._span.set_status(trace.StatusCode.ERROR)
        self._span.end()
