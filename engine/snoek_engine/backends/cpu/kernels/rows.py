"""Kernels that take statistics of rows: softmax, attention, layer norm and reductions."""

import math

from numba import float32, int64

from snoek_engine.backends.cpu.calls import Arithmetic, Matrix, Status
from snoek_engine.backends.cpu.calls.rows import (
    Attention,
    LayerNorm,
    PackedAttention,
    Reduce,
    Rows,
    Softmax,
)
from snoek_engine.backends.cpu.kernels.elementwise import combine, strip_of
from snoek_engine.backends.cpu.kernels.language import inline, shared
from snoek_engine.backends.cpu.kernels.memory import at, blocks, read, select, write
from snoek_engine.backends.cpu.kernels.product import from_cell, multiply_plain, pack
from snoek_engine.backends.cpu.kernels.simd import (
    keep_first,
    largest,
    load,
    splat,
    store,
    store_first,
    total,
    where,
)
from snoek_engine.backends.cpu.kernels.vector_math import at_least, exp, exp_of_negative
from snoek_engine.backends.cpu.target import PANEL, STRIP

# Long sums are taken in runs of this many terms, which keeps rounding errors from piling up.
RUN = 256


@inline
def _block(rows: Rows, chunk: int) -> range:
    return range(chunk * rows.block, min((chunk + 1) * rows.block, rows.rows))


@inline
def _reduce_row(arithmetic: int, row: int, count: int, centre: float, square: bool) -> float:
    """The sum or maximum of a row's values, or of their squared distances from `centre`."""
    neutral = 0.0 if arithmetic == Arithmetic.ADD else -math.inf
    result = splat(neutral, STRIP)
    for start in range(0, count, RUN * STRIP):
        run = splat(neutral, STRIP)
        for i in range(start, min(start + RUN * STRIP, count), STRIP):
            x = load(row, i, STRIP)
            if square:
                x = (x - centre) * (x - centre)
            run = combine(
                arithmetic, run, x if count - i >= STRIP else keep_first(x, count - i, neutral)
            )
        result = combine(arithmetic, result, run)
    return total(result) if arithmetic == Arithmetic.ADD else largest(result)


@shared
def _sum(row: int, count: int) -> float:
    return _reduce_row(Arithmetic.ADD, row, count, 0.0, False)


@shared
def _max(row: int, count: int) -> float:
    return _reduce_row(Arithmetic.MAXIMUM, row, count, 0.0, False)


@inline
def _exponentials(
    source: int, target: int, count: int, scale: float, mask: Matrix, flush: bool
) -> float:
    """exp(source * scale + mask - its maximum), padded to whole strips. Returns 1 / their sum."""
    peaks = splat(-math.inf, STRIP)
    for i in range(0, count, STRIP):
        x = load(source, i, STRIP) * scale
        if mask.address:
            x += strip_of(mask.address, i, mask.column_stride)
        if count - i < STRIP:
            x = keep_first(x, count - i, -math.inf)
        store(target, i, x)
        peaks = at_least(peaks, x)  # skips a NaN, which spoils the row through its sum
    peak, sums = largest(peaks), splat(0, STRIP)
    for i in range(0, count, STRIP):
        x = load(target, i, STRIP) - peak
        x = exp_of_negative(x) if flush else exp(x)
        store(target, i, x)
        sums += x
    inverse: float = float32(1) / (
        total(sums) if count <= RUN * STRIP else float32(_sum(target, count))
    )
    return inverse


def softmax(p: Softmax, chunk: int, scratch: int) -> int:
    columns = p.rows.columns
    for row in _block(p.rows, chunk):
        source, target = at(p.rows.source, row * columns), at(p.rows.target, row * columns)
        inverse = _exponentials(source, scratch, columns, 1.0, Matrix(0, 0, 0), False)
        for i in range(0, columns, STRIP):
            store_first(target, i, load(scratch, i, STRIP) * inverse, columns - i)
    return Status.OK


@inline
def _attention_weights(p: Attention, scores: int, mask: Matrix) -> None:
    inverse = _exponentials(scores, scores, p.keys, p.scale, mask, True)
    for i in range(0, p.keys, STRIP):
        x = load(scores, i, STRIP) * inverse
        store(scores, i, where(x != x, 0.0, x) if p.zero_nan else x)


@shared
def _attend(p: Attention, chunk: int, scratch: int) -> None:
    """Scratch holds the packed keys, the packed values, and the scores of a block of queries."""
    keys = scratch
    values = at(keys, blocks(p.keys, PANEL) * PANEL * p.depth)
    after = at(values, blocks(p.value_depth, PANEL) * PANEL * p.keys)
    scores = Matrix(after, blocks(p.keys, STRIP) * STRIP, 1)
    query = select(p.query, p.heads, chunk, 0, 4)
    pack(select(p.key, p.heads, chunk, 1, 4), p.depth, p.keys, keys)
    pack(select(p.value, p.heads, chunk, 2, 4), p.keys, p.value_depth, values)
    mask, out = select(p.mask, p.heads, chunk, 3, 4), select(p.out, p.heads, chunk, 4, 4)
    for block in range(blocks(p.queries, p.query_block)):
        first = block * p.query_block
        rows = min(p.query_block, p.queries - first)
        multiply_plain(from_cell(query, first, 0), keys, scores, rows, p.depth, p.keys)
        for row in range(rows):
            _attention_weights(
                p, from_cell(scores, row, 0).address, from_cell(mask, first + row, 0)
            )
        multiply_plain(scores, values, from_cell(out, first, 0), rows, p.keys, p.value_depth)


def attention(p: Attention, chunk: int, scratch: int) -> int:
    _attend(p, chunk, scratch)
    return Status.OK


def packed_attention(p: PackedAttention, chunk: int, scratch: int) -> int:
    a, start = p.whole, 0
    if read(p.offsets, 0, int64) != 0 or read(p.offsets, p.sequences, int64) != a.keys:
        return Status.REFUSED
    for sequence in range(p.sequences):
        end = read(p.offsets, sequence + 1, int64)
        if end < start or end > a.keys or end - start > p.longest:
            return Status.REFUSED
        if end > start:
            # A mask with a row for each query starts every row at its sequence's first key.
            mask = from_cell(a.mask, start, 0 if a.mask.row_stride else start)
            query, key = from_cell(a.query, start, 0), from_cell(a.key, 0, start)
            value, out = from_cell(a.value, start, 0), from_cell(a.out, start, 0)
            sizes = end - start, end - start, a.depth, a.value_depth, a.query_block
            own = Attention(query, key, value, mask, out, a.heads, *sizes, a.scale, a.zero_nan)
            _attend(own, chunk, scratch)
        start = end
    return Status.OK


def layer_norm(p: LayerNorm, chunk: int, scratch: int) -> int:
    columns, share = p.rows.columns, 1 / p.rows.columns
    for row in _block(p.rows, chunk):
        source, target = at(p.rows.source, row * columns), at(p.rows.target, row * columns)
        mean = _reduce_row(Arithmetic.ADD, source, columns, 0.0, False) / float32(columns)
        variance = _reduce_row(Arithmetic.ADD, source, columns, mean, True) * share
        inverse = float32(1) / math.sqrt(float32(variance + p.epsilon))
        for i in range(0, columns, STRIP):
            y = (load(source, i, STRIP) - mean) * inverse * load(p.scale, i, STRIP)
            store_first(target, i, y + load(p.bias, i, STRIP) if p.bias else y, columns - i)
    return Status.OK


def reduce(p: Reduce, chunk: int, scratch: int) -> int:
    columns, adds = p.rows.columns, p.arithmetic == Arithmetic.ADD
    neutral = splat(0.0 if adds else -math.inf, STRIP)
    for row in _block(p.rows, chunk):
        source = at(p.rows.source, row * p.length * columns)
        if columns == 1:
            value = _sum(source, p.length) if adds else _max(source, p.length)
            write(p.rows.target, row, float32(value * p.scale))
            continue
        for i in range(0, columns, STRIP):
            result = neutral
            for start in range(0, p.length, RUN):
                run = neutral
                for j in range(start, min(start + RUN, p.length)):
                    run = combine(p.arithmetic, run, load(source, j * columns + i, STRIP))
                result = combine(p.arithmetic, result, run)
            store_first(p.rows.target, row * columns + i, result * p.scale, columns - i)
    return Status.OK
