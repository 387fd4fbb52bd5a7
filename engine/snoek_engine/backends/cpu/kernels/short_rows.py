"""Each lane takes a row of its own, so that no work crosses lanes and none is wasted."""

from typing import Any

from llvmlite import ir
from numba import float32

from snoek_engine.backends.cpu.calls import Status
from snoek_engine.backends.cpu.calls.short_rows import ShortSoftmax
from snoek_engine.backends.cpu.kernels.language import primitive
from snoek_engine.backends.cpu.kernels.memory import at, read, write
from snoek_engine.backends.cpu.kernels.simd import (
    INT,
    Builder,
    Value,
    VecType,
    load,
    pointer,
    splat,
    store,
)
from snoek_engine.backends.cpu.kernels.vector_math import exp, maximum
from snoek_engine.backends.cpu.target import LANES


@primitive(lambda address, stride, rows: VecType(LANES)(INT, INT, INT))
def _column(builder: Builder, result: Any, address: Value, stride: Value, rows: Value) -> Value:
    """One value of each row. Lanes past the last row repeat the first."""
    vec, word = result(None), stride.type
    for lane in range(LANES):
        inside = builder.icmp_signed("<", word(lane), rows)
        index = builder.select(inside, builder.mul(stride, word(lane)), word(0))
        at = pointer(builder, address, index, result.element, result.element)
        vec = builder.insert_element(
            vec, builder.load(at, typ=result.element), ir.IntType(32)(lane)
        )
    return vec


def short_softmax(p: ShortSoftmax, chunk: int, scratch: int) -> int:
    """Scratch holds LANES rows, transposed."""
    end, columns = min((chunk + 1) * p.block, p.rows), p.columns
    for first in range(chunk * p.block, end, LANES):
        rows, source = min(LANES, end - first), at(p.source, first * columns)
        peak = _column(source, columns, rows)
        for i in range(columns):
            x = _column(source + 4 * i, columns, rows)
            store(scratch, i * LANES, x)
            peak = maximum(peak, x)
        total = splat(0, LANES)
        for i in range(columns):
            power = exp(load(scratch, i * LANES, LANES) - peak)
            store(scratch, i * LANES, power)
            total += power
        inverse = 1.0 / total
        for i in range(columns):
            store(scratch, i * LANES, load(scratch, i * LANES, LANES) * inverse)
        for row in range(rows):
            for i in range(columns):
                write(
                    p.target, (first + row) * columns + i, read(scratch, i * LANES + row, float32)
                )
    return Status.OK
