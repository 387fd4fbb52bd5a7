"""Comparisons, logic, casts, and arithmetic on types other than float32."""

from typing import Any

from numba import float32, float64, int32, int64, uint8, uint16, uint32, uint64

from snoek_engine.backends.cpu.calls import Matrix, Status
from snoek_engine.backends.cpu.calls.typed import (
    RUN,
    Apply,
    Choose,
    Count,
    Kind,
    Operation,
    Pick,
    Require,
)
from snoek_engine.backends.cpu.kernels.language import inline, shared
from snoek_engine.backends.cpu.kernels.memory import read, select, write


@inline
def _bytes(kind: int) -> int:
    return 1 if kind <= Kind.UINT8 else 4 if kind <= Kind.FLOAT32 else 8


@inline
def _is_real(kind: int) -> bool:
    return Kind.FLOAT32 <= kind <= Kind.FLOAT64


@inline
def _cell(matrix: Matrix, row: int, column: int, size: int) -> int:
    return matrix.address + size * (row * matrix.row_stride + column * matrix.column_stride)


@inline
def _move(source: int, step: int, old: Any, target: int, stride: int, new: Any, count: int) -> None:
    """Convert a run of values. The loops that LLVM can vectorise stand apart."""
    if step == 1 and stride == 1:
        for i in range(count):
            write(target, i, new(read(source, i, old)))
    elif step == 0 and stride == 1:
        value = new(read(source, 0, old))
        for i in range(count):
            write(target, i, value)
    else:
        for i in range(count):
            write(target, i * stride, new(read(source, i * step, old)))


@shared
def _widen(kind: int, source: int, step: int, wide: int, count: int) -> None:
    if kind <= Kind.UINT8:
        _move(source, step, uint8, wide, 1, int64, count)
        for i in range(count if kind == Kind.BOOL else 0):
            write(wide, i, int64(read(wide, i, int64) != 0))
    elif kind == Kind.INT32:
        _move(source, step, int32, wide, 1, int64, count)
    elif kind == Kind.FLOAT32:
        _move(source, step, float32, wide, 1, float64, count)
    else:
        _move(source, step, int64, wide, 1, int64, count)


@inline
def _compute(operation: int, left: int, right: int, count: int, kind: Any) -> None:
    """Into `left`. Each loop is free of branches."""
    if operation >= Operation.LESS:
        less, equal = operation <= Operation.LESS_OR_EQUAL, operation != Operation.LESS
        negated = operation == Operation.NOT_EQUAL
        for i in range(count):
            a, b = read(left, i, kind), read(right, i, kind)
            write(left, i, int64((less & (a < b) | equal & (a == b)) != negated))
    elif operation >= Operation.MAXIMUM:
        most = operation == Operation.MAXIMUM
        for i in range(count):
            a, b = read(left, i, kind), read(right, i, kind)
            write(left, i, b if most & (a < b) | (not most) & (b < a) | (b != b) else a)
    elif operation == Operation.MULTIPLY:
        for i in range(count):
            write(left, i, read(left, i, kind) * read(right, i, kind))
    else:
        for i in range(count):
            a, b = read(left, i, kind), read(right, i, kind)
            write(left, i, a + b if operation == Operation.ADD else a - b)


@inline
def _divide(operation: int, left: int, right: int, count: int) -> bool:
    """Of integers, toward zero. False if a divisor is 0."""
    for i in range(count):
        a, b = read(left, i, int64), read(right, i, int64)
        if b == 0:
            return False
        down, rest = (-a, 0) if b == -1 else divmod(a, b)
        write(left, i, down + (down < 0 and rest != 0) if operation == Operation.DIVIDE else rest)
    return True


@inline
def _narrow(p: Apply, wide: int, target: int, count: int, real: bool) -> None:
    kind, stride = p.target_kind, p.target.column_stride
    if real and not _is_real(kind):
        limit = 2.0**63 if kind == Kind.INT64 else 2.0**31
        for i in range(count):
            x = read(wide, i, float64)
            write(wide, i, int64(x) if -limit <= x < limit else p.undefined)
    if kind <= Kind.UINT8:
        _move(wide, 1, int64, target, stride, uint8, count)
    elif kind == Kind.INT32:
        _move(wide, 1, int64, target, stride, int32, count)
    elif kind == Kind.FLOAT32 and real:
        _move(wide, 1, float64, target, stride, float32, count)
    elif kind == Kind.FLOAT32:
        _move(wide, 1, int64, target, stride, float32, count)
    elif kind == Kind.FLOAT64 and not real:
        _move(wide, 1, int64, target, stride, float64, count)
    else:
        _move(wide, 1, int64, target, stride, int64, count)


def apply(p: Apply, chunk: int, scratch: int) -> int:
    """Scratch holds a run of each operand."""
    (outer, rows, columns), size, operation = p.grid, _bytes(p.kind), p.operation
    target = select(p.target, outer, chunk, 0, _bytes(p.target_kind))
    left, right = select(p.left, outer, chunk, 1, size), select(p.right, outer, chunk, 2, size)
    real, a, b = _is_real(p.kind), scratch, scratch + 8 * RUN
    for row in range(rows):
        for first in range(0, columns, RUN):
            count = min(RUN, columns - first)
            _widen(p.kind, _cell(left, row, first, size), left.column_stride, a, count)
            if operation != Operation.FIRST:
                _widen(p.kind, _cell(right, row, first, size), right.column_stride, b, count)
                if real and operation == Operation.DIVIDE:
                    for i in range(count):
                        write(a, i, read(a, i, float64) / read(b, i, float64))
                elif real:
                    _compute(operation, a, b, count, float64)
                elif not Operation.DIVIDE <= operation <= Operation.REMAINDER:
                    _compute(operation, a, b, count, int64)
                elif not _divide(operation, a, b, count):
                    return Status.REFUSED
            cell = _cell(target, row, first, _bytes(p.target_kind))
            _narrow(p, a, cell, count, real and operation < Operation.LESS)
    return Status.OK


@inline
def _choose(p: Choose, chunk: int, kind: Any) -> None:
    (outer, rows, columns), size = p.grid, p.size
    target, test = select(p.target, outer, chunk, 0, size), select(p.condition, outer, chunk, 1, 1)
    chosen, other = select(p.chosen, outer, chunk, 2, size), select(p.other, outer, chunk, 3, size)
    for row in range(rows):
        to, tests = _cell(target, row, 0, size), _cell(test, row, 0, 1)
        first, second = _cell(chosen, row, 0, size), _cell(other, row, 0, size)
        for i in range(columns):
            a = read(first, i * chosen.column_stride, kind)
            b = read(second, i * other.column_stride, kind)
            mask = -int64(read(tests, i * test.column_stride, uint8) != 0)  # so nothing branches
            write(to, i * target.column_stride, kind(b ^ (a ^ b) & uint64(mask)))


def choose(p: Choose, chunk: int, scratch: int) -> int:
    if p.size == 4:
        _choose(p, chunk, uint32)
    elif p.size == 8:
        _choose(p, chunk, uint64)
    elif p.size == 2:
        _choose(p, chunk, uint16)
    else:
        _choose(p, chunk, uint8)
    return Status.OK


def pick(p: Pick, chunk: int, scratch: int) -> int:
    (outer, rows, columns), size = p.grid, p.size
    target, indices = select(p.target, outer, chunk, 0, size), select(p.indices, outer, chunk, 1, 8)
    source = select(p.source, outer, chunk, 2, size)
    for row in range(rows):
        for column in range(columns):
            index = read(_cell(indices, row, column, 8), 0, int64)
            if index < -p.choices or index >= p.choices:
                return Status.REFUSED
            offset = (index + p.choices if index < 0 else index) * p.stride
            to, start = _cell(target, row, column, size), _cell(source, row, column, size)
            if size == 4:
                write(to, 0, read(start, offset, uint32))
            else:
                write(to, 0, read(start, offset, uint64))
    return Status.OK


def count(p: Count, chunk: int, scratch: int) -> int:
    for i in range(p.length):
        write(p.target, i, i)
    return Status.OK


def require(p: Require, chunk: int, scratch: int) -> int:
    return Status.OK if read(p.condition, 0, uint8) else Status.REFUSED
