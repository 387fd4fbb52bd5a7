"""Float layers as products of 16-bit integers."""

import math
from typing import NamedTuple

from numba import float32

from snoek_engine.backends.cpu.calls import Status
from snoek_engine.backends.cpu.calls.shorts import ROW_LENGTH, ShortProduct
from snoek_engine.backends.cpu.integer_layout import ROW_BYTES, SUMS_BYTES, Layer
from snoek_engine.backends.cpu.kernels.elementwise import finish
from snoek_engine.backends.cpu.kernels.integer_tile import (
    Tile,
    at_height,
    each_tile,
    share_of,
    sweep,
)
from snoek_engine.backends.cpu.kernels.language import inline
from snoek_engine.backends.cpu.kernels.memory import read, write
from snoek_engine.backends.cpu.kernels.simd import Vec, keep_first, load, splat, store, total
from snoek_engine.backends.cpu.kernels.words import (
    ROUNDER,
    dot_shorts,
    load_words,
    low_shorts,
    nth,
    splat_word,
    to_floats,
)
from snoek_engine.backends.cpu.target import PANEL, STRIP

# Squares outside this range have lost digits or overflowed. Times or over LIFT, they cannot.
LEAST_SQUARES, MOST_SQUARES, LIFT = 1e-28, 1e28, 2.0**90


class Block(NamedTuple):
    """A chunk's rows, ready to be multiplied."""

    layer: Layer
    rows: int
    scales: int


@inline
def _balanced(p: ShortProduct, source: int, y: int, x: int, i: int, lift: float) -> Vec:
    tap = y * p.patches.tap_y_stride + x * p.patches.tap_x_stride
    balance = load(p.balance, (y * p.patches.taps_x + x) * p.depth + i, STRIP)
    values = load(source, tap + i, STRIP) * balance * lift
    return keep_first(values, p.depth - i, 0) if p.depth - i < STRIP else values


@inline
def _squares(p: ShortProduct, source: int, lift: float) -> float:
    squares = splat(0, STRIP)
    for y in range(p.patches.taps_y):
        for x in range(p.patches.taps_x):
            for i in range(0, p.depth, STRIP):
                values = _balanced(p, source, y, x, i, lift)
                squares += values * values
    return total(squares)


@inline
def _round(p: ShortProduct, source: int, lift: float, squares: float, target: int) -> float:
    """Returns what 1 stands for. That is NaN if a value is not finite, and so is each result."""
    unit = math.sqrt(squares) * (1 / ROW_LENGTH)
    inverse = 1 / unit if unit else 0.0
    for y in range(p.patches.taps_y):
        for x in range(p.patches.taps_x):
            for i in range(0, p.depth, STRIP):
                values = _balanced(p, source, y, x, i, lift)
                store(target, i, low_shorts(values * inverse + ROUNDER))
            target += 2 * p.depth
    return unit / lift if squares < math.inf else math.nan


@inline
def _shorten(p: ShortProduct, source: int, target: int) -> float:
    squares = _squares(p, source, 1.0)
    if LEAST_SQUARES < squares < MOST_SQUARES:
        return _round(p, source, 1.0, squares, target)
    lift = LIFT if squares < 1 else 1 / LIFT
    return _round(p, source, lift, _squares(p, source, lift), target)


@inline
def _multiply(height: int, block: Block, tile: Tile) -> None:
    steps, c = block.layer.steps, splat_word(0, PANEL)
    a, b = block.rows + 4 * tile.row * steps, tile.panel + ROW_BYTES
    words = sweep(dot_shorts, height, tile, a, 4 * steps, b, range(steps), (c, c, c, c, c, c))
    for r in range(height):
        store(tile.sums, r * PANEL, nth(words, r))


@inline
def _tile(block: Block, tile: Tile) -> None:
    at_height(_multiply, block, tile)


@inline
def _emit(block: Block, tile: Tile, corner: int, columns: int, biases: int) -> None:
    layer = block.layer
    scale = load(tile.panel, 0, PANEL)
    bias = load(biases, 0, PANEL) if biases else splat(0, PANEL)
    for r in range(tile.height):
        sums = to_floats(load_words(tile.sums + r * ROW_BYTES, PANEL))
        y = sums * scale * read(block.scales, tile.row + r, float32) + bias
        finish(layer.epilogue, layer.out, corner + r * layer.out_stride, y, columns)


def short_product(p: ShortProduct, chunk: int, scratch: int) -> int:
    layer, share, patches = p.layer, share_of(p.layer, chunk), p.patches
    scales = scratch + SUMS_BYTES
    rows = scales + 4 * layer.row_block
    for row in range(share.rows):
        line, x = divmod(share.row + row, patches.width)
        image, y = divmod(line, patches.height)
        first = image * patches.image_stride + y * patches.y_stride + x * patches.x_stride
        write(scales, row, float32(_shorten(p, p.a + 4 * first, rows + 4 * row * layer.steps)))
    each_tile(_tile, _emit, Block(layer, rows, scales), layer, share, scratch)
    return Status.OK
