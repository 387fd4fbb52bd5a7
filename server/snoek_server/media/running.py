"""Run requests of texts and images.

Each text or image is a request of its own to the pool. So none is padded, and each gets what it
would get alone, even from a model that mixes rows.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TypeVar

import numpy as np

from snoek_engine import BatchingPool, Pause, Request
from snoek_proto import InvalidInput
from snoek_proto.inference import Array
from snoek_proto.media import IMAGE, TEXT
from snoek_server.media.front import EMBEDDING, TOKEN_COUNT, Media, MediaRequest, Row

T = TypeVar("T")
Outputs = dict[str, Array]

# A run holds about this much, which bounds its memory. A longer one would be no faster.
RUN_TOKENS, RUN_PIXEL_BYTES = 1024, 2**22


@dataclass(eq=False)
class _Progress:
    request: MediaRequest
    results: list[Outputs] = field(default_factory=list)
    size: int = 0
    error: Exception | None = None


def run_together(
    media: Media, pool: BatchingPool, requests: Sequence[Request], pause: Pause | None = None
) -> list[Outputs | Exception]:
    """As the pool's method of this name, for requests of which some hold text or images."""
    plain = [x for x in requests if not isinstance(x, MediaRequest)]
    outcomes = dict(zip(plain, pool.run_together(plain, pause) if plain else (), strict=True))
    started = [_Progress(x) for x in requests if isinstance(x, MediaRequest)]
    runner = _Runner(media, pool, pause)
    for progress in started:
        runner.add(progress)
    runner.flush()
    outcomes |= {progress.request: runner.outcome(progress) for progress in started}
    return [outcomes[request] for request in requests]


class _Runner:
    def __init__(self, media: Media, pool: BatchingPool, pause: Pause | None) -> None:
        self._media, self._pool, self._pause = media, pool, pause
        self._limit = pool.config.memory_limit
        self._next: list[tuple[_Progress, Row, Request]] = []
        self._fullness = 0.0

    def add(self, progress: _Progress) -> None:
        try:
            for row in self._rows(progress.request):
                request = self._pool.request(row.tensors, progress.request.seed)
                self._next.append((progress, row, request))
                self._fullness += (
                    row.real.stop / RUN_TOKENS if row.real else request.size / RUN_PIXEL_BYTES
                )
                if self._fullness >= 1 or len(self._next) == self._pool.max_rows:
                    self.flush()
                if progress.error:
                    break
        except Exception as error:
            progress.error = error

    def flush(self) -> None:
        batch = [entry for entry in self._next if entry[0].error is None]
        self._next, self._fullness = [], 0.0
        try:
            outcomes = self._pool.run_together([x[2] for x in batch], self._pause) if batch else []
        except Exception as error:  # it is every member's, or some would lose rows unawares
            outcomes = [error] * len(batch)
        for (progress, row, _), outcome in zip(batch, outcomes, strict=True):
            try:
                if isinstance(outcome, Exception):
                    raise outcome
                progress.results.append(kept := self._wanted(progress.request, row, outcome))
                progress.size += sum([x.nbytes for x in kept.values()])
                self._check_size(progress.size)
            except Exception as error:
                progress.error = progress.error or error

    def outcome(self, progress: _Progress) -> Outputs | Exception:
        if progress.error:
            return progress.error
        if len(progress.results) == 1:
            return progress.results[0]
        axes = dict(zip(self._media.outputs, self._pool.verdict.output_axes, strict=False))
        try:
            return self._stacked(progress.results, axes, {})
        except InvalidInput as error:
            return error

    def _rows(self, request: MediaRequest) -> Iterator[Row]:
        kinds = [name for name in (TEXT, IMAGE) if name in request.items]
        made = [self._pausing(self._media.rows(request, name)) for name in kinds]
        if request.tensors or kinds[1:]:
            return iter([self._as_one(request, made)])
        # Texts are all made first, so that one which is too long fails before any is run.
        return iter(list(made[0])) if kinds == [TEXT] else made[0]

    def _as_one(self, request: MediaRequest, made: Sequence[Iterator[Row]]) -> Row:
        """Rows that belong with other inputs, as CLIP's do, cannot run apart."""
        self._check_size(request.size)
        tensors = dict(request.tensors)
        for rows in made:
            parts = [row.tensors for row in rows]
            uneven = len({tuple(x.shape for x in part.values()) for part in parts}) > 1
            if uneven and not any(name.endswith("mask") for name in parts[0]):
                raise InvalidInput(
                    "Their sizes differ, and the model has no mask. Send one by one."
                )
            tensors |= self._stacked(
                parts, {}, self._media.text.padding if self._media.text else {}
            )
        return Row(tensors)

    def _pausing(self, items: Iterator[T]) -> Iterator[T]:
        for item in items:
            if self._pause is not None:
                self._pause.honour()
            yield item

    def _wanted(self, request: MediaRequest, row: Row, outputs: Outputs) -> Outputs:
        added, pooling, asked = self._media.added, self._media.pooling, request.outputs
        if row.real is not None:
            if pooling and (not asked or added[EMBEDDING].name in asked):
                outputs[added[EMBEDDING].name] = pooling.embed(outputs, row.real)
            if added[TOKEN_COUNT].name in asked:
                count = row.real.stop - row.real.start
                outputs[added[TOKEN_COUNT].name] = np.array([count], np.int64)
        # Beside tensors there is only one row, and a sequence needs its state's outputs too.
        return {name: outputs[name] for name in asked} if asked and not request.tensors else outputs

    def _stacked(
        self, parts: Sequence[Outputs], axes: Mapping[str, int | None], padding: Mapping[str, int]
    ) -> Outputs:
        """Along each tensor's batch axis, with zeros or its `padding` after any shorter one."""
        stacked, size = {}, 0
        for name, first in parts[0].items():
            arrays = [part[name] for part in parts]
            if (axis := axes.get(name, 0)) is None:  # a constant
                stacked[name] = first
                continue
            if any(x.ndim != first.ndim or x.shape[axis : axis + 1] != (1,) for x in arrays):
                raise InvalidInput(f"{name!r} has no row for each text or image. Send one by one.")
            shape = [max(sizes) for sizes in zip(*[x.shape for x in arrays], strict=True)]
            shape[axis] = len(arrays)
            self._check_size(size := size + first.itemsize * math.prod(shape))
            blank = b"" if first.dtype.hasobject else padding.get(name, 0)
            whole = stacked[name] = np.full(shape, blank, first.dtype)
            for index, x in enumerate(arrays):
                place = [*map(slice, x.shape)]
                place[axis] = slice(index, index + 1)
                whole[*place] = x
        return stacked

    def _check_size(self, size: int) -> None:
        if size > self._limit:
            raise InvalidInput(
                f"The request needs over {size:,} bytes; the limit is {self._limit:,}. "
                "Send fewer texts or images, or ask for fewer outputs."
            )
