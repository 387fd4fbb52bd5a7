"""Tensors as planning sees them: an address, a shape and strides, but no data.

Transposes, slices and most reshapes only change the strides. So does layout: a convolution writes
channels-last memory under a channels-first shape, and the steps after it keep that order.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

Shape = tuple[int, ...]
Layout = tuple[Shape, Shape]  # a shape and its strides
FLOAT = np.dtype(np.float32)


@dataclass(eq=False, slots=True)
class Buffer:
    """A piece of the arena."""

    offset: int
    size: int
    last_use: int = 0


class View(NamedTuple):
    buffer: Buffer | None  # None for a constant
    address: int
    shape: Shape
    strides: Shape  # in items
    dtype: np.dtype[Any]

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def is_dense(self) -> bool:
        """Whether the items follow one another in row-major order."""
        return _is_dense(self.shape, self.strides)

    @property
    def order(self) -> Shape:
        """The axes as they lie in memory, outermost first."""
        return memory_order(self.shape, self.strides)

    def with_axes(self, shape: Shape, strides: Shape) -> "View":
        return View(self.buffer, self.address, shape, strides, self.dtype)

    def transpose(self, order: Sequence[int]) -> "View":
        shape, strides = self.shape.__getitem__, self.strides.__getitem__
        return self.with_axes((*map(shape, order),), (*map(strides, order),))

    def broadcast(self, shape: Shape) -> "View":
        if shape == self.shape:
            return self
        return self.with_axes(shape, broadcast_strides(self.shape, self.strides, shape))

    def part(self, axis: int, start: int, size: int) -> "View":
        address = self.address + start * self.strides[axis] * self.dtype.itemsize
        shape = (*self.shape[:axis], size, *self.shape[axis + 1 :])
        return View(self.buffer, address, shape, self.strides, self.dtype)


@lru_cache(1024)
def dense_strides(shape: Shape, order: Shape | None = None) -> Shape:
    strides, step = [0] * len(shape), 1
    for axis in reversed(order or range(len(shape))):
        strides[axis] = step
        step *= shape[axis]
    return tuple(strides)


@lru_cache(1024)
def _is_dense(shape: Shape, strides: Shape) -> bool:
    axes = zip(shape, strides, dense_strides(shape), strict=True)
    return all(size == 1 or stride == step for size, stride, step in axes)


@lru_cache(1024)
def memory_order(shape: Shape, strides: Shape) -> Shape:
    if _is_dense(shape, strides) or 0 in strides:
        return tuple(range(len(shape)))
    return tuple(sorted(range(len(shape)), key=lambda axis: -abs(strides[axis])))


@lru_cache(1024)
def broadcast_strides(shape: Shape, strides: Shape, wider: Shape) -> Shape:
    added = len(wider) - len(shape)
    steps = [0] * added
    for wanted, size, stride in zip(wider[max(added, 0) :], shape, strides, strict=True):
        if size not in (1, wanted):
            raise ValueError(f"cannot broadcast {shape} to {wider}")
        steps.append(0 if size == 1 else stride)
    return tuple(steps)


def loops(shape: Shape, *strides: Shape) -> list[list[int]]:
    """The fewest loops that visit a shape in the first operand's order, innermost first.

    Each is a size, followed by every operand's stride.
    """
    return [*map(list, _loops(shape, strides))]


@lru_cache(1024)
def _loops(shape: Shape, strides: tuple[Shape, ...]) -> list[list[int]]:
    merged: list[list[int]] = []
    for size, *steps in sorted(zip(shape, *strides, strict=True), key=lambda axis: abs(axis[1])):
        if size == 1:
            continue
        if merged and steps == [step * merged[-1][0] for step in merged[-1][1:]]:
            merged[-1][0] *= size
        else:
            merged.append([size, *steps])
    return merged


def shape_only(shape: Shape) -> np.ndarray[Any, Any]:
    """An array of any shape that takes no memory, for operators that read no values."""
    return np.ndarray(shape, np.uint8, b"\0", strides=(0,) * len(shape))
