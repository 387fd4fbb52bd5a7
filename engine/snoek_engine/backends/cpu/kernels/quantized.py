"""Layers of quantised models."""

from typing import NamedTuple

from numba import float32, int32, int64, uint8

from snoek_engine.backends.cpu.calls import Epilogue, Status
from snoek_engine.backends.cpu.calls.quantized import (
    CHANNELS,
    HEADER_ROWS,
    MIDDLE,
    OUTLIER_BYTES,
    PIXELS,
    ByteDepthwise,
    BytePool,
    ByteProduct,
    Coding,
    Header,
)
from snoek_engine.backends.cpu.integer_layout import (
    ROW_BYTES,
    TILE_BYTES,
)
from snoek_engine.backends.cpu.kernels.byte_windows import (
    REGISTER,
    gather,
    lay_out_lines,
    lie_in_place,
)
from snoek_engine.backends.cpu.kernels.elementwise import finish, settle
from snoek_engine.backends.cpu.kernels.integer_tile import (
    Tile,
    at_height,
    each_tile,
    share_of,
    sweep,
    tile_start,
)
from snoek_engine.backends.cpu.kernels.language import inline
from snoek_engine.backends.cpu.kernels.memory import blocks, read, write
from snoek_engine.backends.cpu.kernels.simd import Vec, load, store, store_first
from snoek_engine.backends.cpu.kernels.vector_math import at_least, at_most
from snoek_engine.backends.cpu.kernels.words import (
    ROUNDER,
    above,
    differing_words,
    dot_bytes,
    dot_halves,
    dot_shorts,
    flipped,
    join_halves,
    larger,
    load_bytes,
    load_paired,
    load_words,
    low_bytes,
    lowest_bit,
    nth,
    plus,
    smaller,
    splat_byte,
    splat_word,
    times,
    to_floats,
)
from snoek_engine.backends.cpu.target import LANES, PANEL, ROWS, SIGNED_BYTES, WINDOWED_BYTES


class Block(NamedTuple):
    """A chunk's rows, ready to be multiplied."""

    p: ByteProduct
    sums: int
    rows: int
    shift: int  # what each input lacks, as it is multiplied, of being its level
    totals: int  # of each row's levels
    factor: float
    base: int  # of the window, or -1 if it is not used
    outliers: int  # for each tile, the address of its first


@inline
def _factor(coding: Coding) -> float:
    return read(coding.factor, 0, float32) if coding.factor else float32(1)  # type: ignore[no-any-return]


@inline
def _emit(coding: Coding, epilogue: Epilogue, out: int, index: int, y: Vec, count: int) -> None:
    if coding.rounds:
        _, low, high = epilogue.activation
        levels = low_bytes(at_most(at_least(y, low), high) + ROUNDER)
        store_first(out, index, plus(levels, coding.result_zero), count)
    else:
        finish(epilogue, out, index, y, count)


@inline
def _dot_whole(sums: Vec, a: Vec, b: Vec) -> Vec:
    """Without a window. Where there could be one, the weights are known not to saturate."""
    if WINDOWED_BYTES:
        return join_halves(sums, dot_halves(splat_word(0, PANEL), a, b), 1)
    return dot_bytes(sums, a, b)


@inline
def _multiply(height: int, block: Block, tile: Tile) -> None:
    """Add the tile's products to the sums in scratch."""
    steps, sums, span = block.p.layer.steps, block.sums, block.p.span
    a, b = block.rows + 4 * tile.row * steps, tile.panel + HEADER_ROWS * ROW_BYTES
    if not WINDOWED_BYTES or block.base < 0:
        c = splat_word(0, PANEL)
        words = sweep(_dot_whole, height, tile, a, 4 * steps, b, range(steps), (c, c, c, c, c, c))
        for r in range(height):
            store(sums, r * PANEL, plus(load_words(sums + r * ROW_BYTES, PANEL), nth(words, r)))
        return
    start, first = b + steps * ROW_BYTES, 0
    while first < steps:
        c, own = load_words(start, PANEL), range(first, min(first + span, steps))
        halves = sweep(dot_halves, height, tile, a, 4 * steps, b, own, (c, c, c, c, c, c))
        for r in range(height):
            store(
                sums,
                r * PANEL,
                join_halves(load_words(sums + r * ROW_BYTES, PANEL), nth(halves, r), 1),
            )
        start, first = start + ROW_BYTES, first + span


@inline
def _restore_outliers(block: Block, tile: Tile) -> None:
    first, end = (
        read(block.outliers, tile.number, int64),
        read(block.outliers, tile.number + 1, int64),
    )
    nothing, base = splat_word(0, PANEL), splat_word(block.base * 0x01010101, PANEL)
    while first < end:
        place = block.sums + read(first, 1, int32)
        w = load_words(tile.panel + read(first, 2, int32), PANEL)
        lost = dot_halves(nothing, splat_word(read(first, 0, int32), PANEL), w)
        sums = join_halves(load_words(place, PANEL), lost, 1)
        store(place, 0, join_halves(sums, dot_halves(nothing, base, w), -1))
        first += OUTLIER_BYTES


@inline
def _tile(block: Block, tile: Tile) -> None:
    p, sums = block.p, block.sums
    start = times(load_words(tile.panel + Header.TOTAL * ROW_BYTES, PANEL), block.shift)
    for r in range(ROWS):
        store(sums, r * PANEL, start)
    if p.offsets:
        offsets = load_words(tile.panel + Header.OFFSET * ROW_BYTES, PANEL)
        for r in range(tile.height):
            lacking = times(offsets, read(block.totals, tile.row + r, int64))
            store(sums, r * PANEL, plus(start, lacking))
    at_height(_multiply, block, tile)
    if WINDOWED_BYTES and block.base >= 0:
        _restore_outliers(block, tile)
    scale = load(tile.panel, Header.SCALE * PANEL, PANEL) * block.factor
    bias = load(tile.bias, 0, PANEL)
    for r in range(tile.height):
        y = to_floats(load_words(sums + r * ROW_BYTES, PANEL)) * scale + bias
        index = tile.index + r * p.layer.out_stride
        _emit(p.coding, p.layer.epilogue, p.layer.out, index, y, tile.columns)


@inline
def _clamp(p: ByteProduct, source: int, rows: int, base: int, target: int, table: int) -> bool:
    """Clamp to the window, and list the outliers after their table.

    Gives up once they would cost more than the window saves, if the weights need none.
    """
    steps, tiles = p.layer.steps, blocks(rows, ROWS)
    listed, bases = table + 8 * (tiles + 1), splat_byte(base, REGISTER)
    for number in range(tiles):
        if (
            not p.saturates
            and listed - table > 8 * (tiles + 1) + number * steps * OUTLIER_BYTES // 2
        ):
            return False
        write(table, number, listed)
        first, end = tile_start(rows, number) * steps, tile_start(rows, number + 1) * steps
        for word in range(first, end, LANES):
            given = load_bytes(source + 4 * word, REGISTER)
            kept = smaller(above(given, bases), 2 * MIDDLE - 1)
            store(target + 4 * word, 0, kept)
            outside = differing_words(given, plus(kept, bases))
            outside &= (1 << min(LANES, end - word)) - 1
            while outside:
                found = word + lowest_bit(outside)
                row, step = divmod(found - first, steps)
                write(listed, 0, int32(read(source, found, int32) - read(target, found, int32)))
                write(listed, 1, int32(row * ROW_BYTES))
                write(listed, 2, int32((HEADER_ROWS + step) * ROW_BYTES))
                listed, outside = listed + OUTLIER_BYTES, outside & (outside - 1)
    write(table, tiles, listed)
    return True


def byte_product(p: ByteProduct, chunk: int, scratch: int) -> int:
    layer, share, stride = p.layer, share_of(p.layer, chunk), 4 * p.layer.steps
    size = layer.row_block * stride + REGISTER
    totals = scratch + TILE_BYTES
    rows = totals + 8 * layer.row_block
    clamped, outliers = rows + size, rows + 2 * size
    # Flipping the top bit makes signed bytes of unsigned ones, and the reverse.
    moved = 128 * (p.coding.signed - SIGNED_BYTES)
    zero, windows = int(read(p.coding.zero, 0, float32)) + moved, p.windows
    if lie_in_place(windows) and windows.source.channels == stride and not moved:
        rows = windows.source.address + share.row * stride + share.group * windows.channels
    else:
        gather(windows, share, rows, stride, moved, zero)
    for row in range(share.rows if p.offsets else 0):
        total = 0
        for k in range(p.depth):
            total += read(rows + row * stride, k, uint8) ^ (128 * SIGNED_BYTES)
        write(totals, row, total - (zero + 128 * SIGNED_BYTES) * p.depth)
    base, shift = min(max(zero - MIDDLE, 0), 2 * MIDDLE - 1), -zero
    if WINDOWED_BYTES and _clamp(p, rows, share.rows, base, clamped, outliers):
        rows, shift = clamped, base + MIDDLE - zero
    else:
        base = -1
    block = Block(p, scratch, rows, shift, totals, _factor(p.coding), base, outliers)
    each_tile(_tile, block, layer, share)
    return Status.OK


@inline
def _two_taps(sums: Vec, first: int, second: int, offset: int, w: Vec) -> Vec:
    return dot_shorts(sums, load_paired(first + offset, second + offset, CHANNELS), w)


def byte_depthwise(p: ByteDepthwise, chunk: int, scratch: int) -> int:
    w, moved, epilogue = p.windows, 128 * p.coding.signed, p.epilogue
    zero, factor = int(read(p.coding.zero, 0, float32)) + moved, _factor(p.coding)
    steps = blocks(lay_out_lines(w, chunk, scratch, moved, zero), 2)
    line, step, panel = chunk * w.width * w.channels, w.x.stride * w.channels, p.weights
    for c in range(0, w.channels, CHANNELS):
        start = times(load_words(panel + 4 * Header.TOTAL * CHANNELS, CHANNELS), -zero)
        scale = load(panel, Header.SCALE * CHANNELS, CHANNELS) * factor
        bias = load(epilogue.bias, c, CHANNELS)
        for x in range(0, w.width, PIXELS):
            c0 = c1 = c2 = c3 = start
            for k in range(steps):
                first = read(scratch, 2 * k, int64) + x * step + c
                second = read(scratch, 2 * k + 1, int64) + x * step + c
                taps = load_words(panel + 4 * (HEADER_ROWS + k) * CHANNELS, CHANNELS)
                c0 = _two_taps(c0, first, second, 0, taps)
                c1 = _two_taps(c1, first, second, step, taps)
                c2 = _two_taps(c2, first, second, 2 * step, taps)
                c3 = _two_taps(c3, first, second, 3 * step, taps)
            sums = c0, c1, c2, c3
            for i in range(PIXELS):
                if x + i < w.width:
                    y, index = (
                        to_floats(nth(sums, i)) * scale + bias,
                        line + (x + i) * w.channels + c,
                    )
                    _emit(p.coding, epilogue, p.out, index, y, w.channels - c)
        panel += 4 * (HEADER_ROWS + steps) * CHANNELS
    settle(epilogue, p.out, line, w.width * w.channels)
    return Status.OK


def byte_pool(p: BytePool, chunk: int, scratch: int) -> int:
    w, moved = p.windows, 128 * p.signed
    taps = lay_out_lines(w, chunk, scratch, moved, 0)
    for x in range(w.width):
        for c in range(0, w.channels, REGISTER):
            most = splat_byte(0, REGISTER)
            for tap in range(taps):
                at = read(scratch, tap, int64) + x * w.x.stride * w.channels + c
                most = larger(most, load_bytes(at, REGISTER))
            index = (chunk * w.width + x) * w.channels + c
            store_first(p.out, index, flipped(most, moved), w.channels - c)
    return Status.OK
