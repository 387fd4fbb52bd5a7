"""The loops of kernels that visit each element of a target."""

import math
from typing import Any

import numpy as np

from snoek_engine.backends.cpu.calls import Matrix, Nest
from snoek_engine.backends.cpu.tape import Tape
from snoek_engine.backends.planned.views import FLOAT, View, loops

LEAST_SHARED = 16384  # fewer values are not worth cutting up for threads
SHORT = 8  # a shorter inner loop costs more than a strided one


def result_of(tape: Tape, *operands: View, dtype: np.dtype[Any] = FLOAT) -> View:
    """Of the shape that the operands broadcast to, and in the memory order of the largest."""
    shapes = {x.shape for x in operands}
    shape = shapes.pop() if len(shapes) == 1 else np.broadcast_shapes(*shapes)
    return tape.new(shape, max(operands, key=lambda x: x.size).broadcast(shape).order, dtype)


def grid_of(
    tape: Tape, *operands: View, any_strides: bool = False
) -> tuple[tuple[Nest, int, int], list[Matrix], int]:
    """The outer loops, rows and columns; each operand's first matrix; and the number of chunks.

    The target comes first.
    """
    shape = operands[0].shape
    axes = loops(shape, *(x.broadcast(shape).strides for x in operands))
    columns, rows, *outer = axes + [[1] * (1 + len(operands))] * (2 - len(axes))
    if any_strides and columns[0] < min(SHORT, rows[0]):
        columns, rows = rows, columns
    if tape.threads > 1 and not outer and rows[0] * columns[0] > LEAST_SHARED:
        cut = rows if rows[0] > 1 else columns
        if (parts := math.gcd(cut[0], math.lcm(8, tape.threads))) > 1:
            cut[0] //= parts
            outer = [[parts, *(cut[0] * stride for stride in cut[1:])]]
    nest, steps = tape.nest(outer)
    matrices = [Matrix(x.address, rows[i], columns[i]) for i, x in enumerate(operands, 1)]
    return (nest, rows[0], columns[0]), matrices, steps
