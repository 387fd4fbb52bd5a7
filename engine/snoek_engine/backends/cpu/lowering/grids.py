"""The loops of kernels that visit each element of a target."""

import math
from functools import lru_cache
from operator import attrgetter
from typing import Any

import numpy as np

from snoek_engine.backends.cpu.calls import Matrix, Nest
from snoek_engine.backends.cpu.tape import Tape
from snoek_engine.backends.planned.views import (
    FLOAT,
    Layout,
    Shape,
    View,
    broadcast_strides,
    loops,
    memory_order,
)

LEAST_SHARED = 16384  # fewer values are not worth cutting up for threads
SHORT = 8  # a shorter inner loop costs more than a strided one
_LAYOUT = attrgetter("shape", "strides")


def result_of(tape: Tape, *operands: View, dtype: np.dtype[Any] = FLOAT) -> View:
    """Of the shape that the operands broadcast to, and in the memory order of the largest."""
    return tape.new(*_result(*map(_LAYOUT, operands)), dtype)


@lru_cache(1024)
def _result(*operands: Layout) -> tuple[Shape, Shape]:
    shape = np.broadcast_shapes(*(own for own, _ in operands))
    largest = max(operands, key=lambda layout: math.prod(layout[0]))
    return shape, memory_order(shape, _strides_in(shape, largest))


def _strides_in(shape: Shape, layout: Layout) -> Shape:
    return layout[1] if layout[0] == shape else broadcast_strides(*layout, shape)


def grid_of(
    tape: Tape, *operands: View, any_strides: bool = False
) -> tuple[tuple[Nest, int, int], list[Matrix], int]:
    """The outer loops, rows and columns; each operand's first matrix; and the number of chunks.

    The target comes first.
    """
    columns, rows, *outer = _grid(tape.threads, any_strides, *map(_LAYOUT, operands))
    nest, steps = tape.nest(outer)
    matrices = [Matrix(x.address, rows[i], columns[i]) for i, x in enumerate(operands, 1)]
    return (nest, rows[0], columns[0]), matrices, steps


@lru_cache(1024)
def _grid(threads: int, any_strides: bool, *operands: Layout) -> list[list[int]]:
    shape = operands[0][0]
    axes = loops(shape, *(_strides_in(shape, layout) for layout in operands))
    columns, rows, *outer = axes + [[1] * (1 + len(operands))] * (2 - len(axes))
    if any_strides and columns[0] < min(SHORT, rows[0]):
        columns, rows = rows, columns
    if threads > 1 and not outer and rows[0] * columns[0] > LEAST_SHARED:
        cut = rows if rows[0] > 1 else columns
        if (parts := math.gcd(cut[0], math.lcm(8, threads))) > 1:
            cut[0] //= parts
            outer = [[parts, *(cut[0] * stride for stride in cut[1:])]]
    return [columns, rows, *outer]
