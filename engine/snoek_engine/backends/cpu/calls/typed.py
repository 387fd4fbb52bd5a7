"""Elementwise work on types other than float32. Strides count items, and may be anything."""

from enum import IntEnum
from typing import NamedTuple

from snoek_engine.backends.cpu.calls import Address, Matrix, Nest

RUN = 1024  # values that an Apply or a Choose takes at once
SCRATCH = 8 * RUN  # float32 values: four runs of the widest type, for operands that have gaps


class Kind(IntEnum):
    BOOL = 0
    UINT8 = 1
    INT32 = 2
    FLOAT32 = 3
    FLOAT64 = 4
    INT64 = 5


class Operation(IntEnum):
    FIRST = 0  # a cast
    ADD = 1
    SUBTRACT = 2
    MULTIPLY = 3
    DIVIDE = 4
    REMAINDER = 5  # of integers, with the divisor's sign
    MAXIMUM = 6
    MINIMUM = 7
    LESS = 8  # from here on, the result is a bool
    LESS_OR_EQUAL = 9
    EQUAL = 10
    NOT_EQUAL = 11


class Grid(NamedTuple):
    """The loops over some operands, the target first. A chunk is one step of `outer`."""

    outer: Nest
    rows: int
    columns: int


class Apply(NamedTuple):
    """An operation on two operands of one kind, or a cast of the first."""

    operation: int
    target_kind: int
    kind: int
    undefined: int  # the integer that NaN becomes, and any float beyond the target's range
    grid: Grid
    target: Matrix
    left: Matrix
    right: Matrix


class Choose(NamedTuple):
    """Where, on items of `size` bytes."""

    size: int
    grid: Grid
    target: Matrix
    condition: Matrix
    chosen: Matrix
    other: Matrix


class Pick(NamedTuple):
    """GatherElements: an int64 index moves the source along an axis that the grid leaves out."""

    size: int
    choices: int
    stride: int
    grid: Grid
    target: Matrix
    indices: Matrix
    source: Matrix


class Count(NamedTuple):
    """0, 1, 2 and so on, as int64."""

    target: Address
    length: int


class Require(NamedTuple):
    """Refuses unless a bool is true."""

    condition: Address
