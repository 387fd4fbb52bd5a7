"""Places the tensors of a plan. Two may share bytes when their lifetimes do not overlap."""

import math
from abc import ABC, abstractmethod
from bisect import bisect
from collections.abc import Iterator
from contextlib import contextmanager
from heapq import heappop, heappush
from typing import Any

import numpy as np

from snoek_engine.backends.planned.views import FLOAT, Buffer, Shape, View, dense_strides
from snoek_engine.operators import Array
from snoek_proto import SnoekError


class NoKernel(ValueError):
    """The kernels do not cover these shapes; the operators' own definitions take over."""


class OverLimit(SnoekError):
    """The plan needs more of the arena than is allowed."""


def rounded_up(count: int, unit: int) -> int:
    return -(-count // unit) * unit


class Arena(ABC):
    """A backend's tape extends this with the calls that it records."""

    def __init__(self, limit: int, base: int, alignment: int) -> None:
        self.limit = limit
        self.arena = 0  # bytes
        self._base, self._alignment = base, alignment
        self._gaps = [(0, 2 * limit + 1)]  # starts and ends, in order; the last never runs out
        # A heap of the buffers in use, by a position before which they cannot be freed.
        self._live: list[tuple[int, int, Buffer]] = []
        self._placed: list[Buffer] = []

    @abstractmethod
    def constant(self, array: Array) -> View:
        """A small array that is known while planning."""

    @abstractmethod
    def copy(self, source: View, target: View) -> View:
        """Record a copy, broadcasting the source, and return the target."""

    def new(self, shape: Shape, order: Shape | None = None, dtype: np.dtype[Any] = FLOAT) -> View:
        """An uninitialised tensor in the first gap that fits, with its axes in `order`."""
        size, gap = rounded_up(math.prod(shape) * dtype.itemsize, self._alignment), -1
        for offset, end in self._gaps:
            gap += 1
            if end - offset >= size:
                break
        if offset + size > self.arena:
            self._check(offset + size)
            self.arena = offset + size
        self._placed.append(buffer := self._take(gap, offset, offset + size))
        return View(buffer, self._base + offset, shape, dense_strides(shape, order), dtype)

    def _take(self, gap: int, start: int, end: int) -> Buffer:
        buffer, (first, last) = Buffer(start, end - start), self._gaps[gap]
        if start < end:
            left = [(first, start)] if first < start else []
            self._gaps[gap : gap + 1] = [*left, (end, last)] if end < last else left
            heappush(self._live, (0, start, buffer))
        return buffer

    def _free(self, buffer: Buffer) -> None:
        gaps, start, end = self._gaps, buffer.offset, buffer.offset + buffer.size
        gap = bisect(gaps, (start, end))
        if gaps[gap][0] == end:
            end = gaps.pop(gap)[1]
        if gap and gaps[gap - 1][1] == start:
            start = gaps.pop(gap := gap - 1)[0]
        gaps.insert(gap, (start, end))

    def _check(self, size: int) -> None:
        if size > self.limit:
            raise OverLimit(f"needs over {size:,} bytes of memory; the limit is {self.limit:,}")

    def release(self, position: int) -> None:
        """Free the buffers that no node after this position reads."""
        while self._live and self._live[0][0] <= position:
            _, offset, buffer = heappop(self._live)
            if buffer.last_use > position:
                heappush(self._live, (buffer.last_use, offset, buffer))
            else:
                self._free(buffer)

    @contextmanager
    def keeping(self) -> Iterator[None]:
        """Every byte that is used inside is then in use until the next `release`."""
        placed = len(self._placed)
        yield
        for used in self._placed[placed:]:
            for gap, (first, last) in reversed([*enumerate(self._gaps)]):
                start, end = max(first, used.offset), min(last, used.offset + used.size)
                if start < end:
                    self._take(gap, start, end)

    @contextmanager
    def apart(self) -> Iterator[None]:
        """For nodes whose positions are counted afresh. They cannot free the buffers of others."""
        outer, self._live = self._live, []
        last_uses = [(buffer, buffer.last_use) for _, _, buffer in outer]
        yield
        for buffer, last_use in last_uses:
            buffer.last_use = last_use
        for _, offset, inner in self._live:
            inner.last_use = 0
            heappush(outer, (0, offset, inner))
        self._live = outer

    def dense(self, view: View, order: Shape | None = None) -> View:
        """The same tensor with no gaps and its axes in `order`, copied only if it must be."""
        strides = dense_strides(view.shape, order)
        if strides == view.strides:
            return view
        if view.transpose(order or range(view.ndim)).is_dense:  # only axes of size 1 differ
            return view.with_axes(view.shape, strides)
        return self.copy(view, self.new(view.shape, order, view.dtype))

    def dense_rows(self, view: View) -> View:
        """The same tensor with no gaps along its last axis."""
        return view if view.shape[-1] == 1 or view.strides[-1] == 1 else self.dense(view)
