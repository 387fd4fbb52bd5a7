"""Places the tensors of a plan. Two may share bytes when their lifetimes do not overlap."""

import math
import sys
from abc import ABC, abstractmethod
from bisect import insort
from collections.abc import Iterator
from contextlib import contextmanager
from operator import attrgetter
from typing import Any

import numpy as np

from snoek_engine.backends.planned.recalling import Recall
from snoek_engine.backends.planned.views import FLOAT, Buffer, Shape, View, dense_strides
from snoek_engine.operators import Array
from snoek_proto import SnoekError

_OFFSET = attrgetter("offset")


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
        self.recall = Recall()
        self._base, self._alignment = base, alignment
        self._live: list[Buffer] = []  # by offset
        self._placed: list[Buffer] = []

    @abstractmethod
    def constant(self, array: Array) -> View:
        """A small array that is known while planning."""

    @abstractmethod
    def copy(self, source: View, target: View) -> View:
        """Record a copy, broadcasting the source, and return the target."""

    def new(self, shape: Shape, order: Shape | None = None, dtype: np.dtype[Any] = FLOAT) -> View:
        """An uninitialised tensor in the first gap that fits, with its axes in `order`."""
        size, offset = rounded_up(math.prod(shape) * dtype.itemsize, self._alignment), 0
        for other in self._live:
            if other.offset - offset >= size:
                break
            offset = max(offset, other.offset + other.size)
        self._check(offset + size)
        buffer = Buffer(offset, size)
        insort(self._live, buffer, key=_OFFSET)
        self._placed.append(buffer)
        self.arena = max(self.arena, offset + size)
        return View(buffer, self._base + offset, shape, dense_strides(shape, order), dtype)

    def _check(self, size: int) -> None:
        if size > self.limit:
            raise OverLimit(f"needs over {size:,} bytes of memory; the limit is {self.limit:,}")

    def release(self, position: int) -> None:
        """Free the buffers that no node after this position reads."""
        self._live = [buffer for buffer in self._live if buffer.last_use > position]

    @contextmanager
    def apart(self) -> Iterator[None]:
        """For nodes whose positions are counted afresh. They cannot free the buffers of others."""
        outer, placed = [(buffer, buffer.last_use) for buffer in self._live], len(self._placed)
        for buffer, _ in outer:
            buffer.last_use = sys.maxsize
        yield
        for buffer, last_use in [*outer, *((inner, 0) for inner in self._placed[placed:])]:
            buffer.last_use = last_use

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
