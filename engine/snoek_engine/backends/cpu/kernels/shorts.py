"""Float layers as products of 16-bit integers."""

import math
from typing import NamedTuple

from numba import float32

from snoek_engine.backends.cpu.calls import Status
from snoek_engine.backends.cpu.calls.shorts import ROW_LENGTH, RUN, SHRINK, ShortProduct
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
from snoek_engine.backends.cpu.kernels.memory import blocks, read, write
from snoek_engine.backends.cpu.kernels.simd import load, splat, store, total
from snoek_engine.backends.cpu.kernels.words import (
    ROUNDER,
    dot_shorts,
    keep_rolled,
    low_shorts,
    nth,
    splat_word,
    to_floats,
)
from snoek_engine.backends.cpu.target import PANEL, STRIP

# Squares outside this range have lost digits or overflowed. Times or over LIFT, they cannot.
LEAST_SQUARES, MOST_SQUARES, LIFT = 1e-24, 1e28, 2.0**90
RUN_STEPS = RUN // 2


class Block(NamedTuple):
    """A chunk's rows, ready to be multiplied."""

    layer: Layer
    rows: int
    units: int  # for each row and run, what 1 stands for
    runs: int


@inline
def _gather(p: ShortProduct, row: int, target: int) -> None:
    """Copy a row, balanced, and follow it with zeros."""
    patches, done = p.patches, 0
    line, x = divmod(row, patches.width)
    image, y = divmod(line, patches.height)
    corner = image * patches.image_stride + y * patches.y_stride + x * patches.x_stride
    for i in range(patches.taps_y):
        for j in range(patches.taps_x):
            first = corner + i * patches.tap_y_stride + j * patches.tap_x_stride
            for k in range(0, p.depth, STRIP):
                store(
                    target, done + k, load(p.a, first + k, STRIP) * load(p.balance, done + k, STRIP)
                )
            done += p.depth
    store(target, done, splat(0, STRIP))


@inline
def _squares(source: int, count: int) -> float:
    squares = splat(0, STRIP)
    for i in range(0, count, STRIP):
        keep_rolled()
        squares += load(source, i, STRIP) * load(source, i, STRIP)
    return total(squares)


@inline
def _shorten(source: int, count: int, target: int) -> float:
    """Returns what 1 stands for. That is NaN if a value is not finite, and so is each result."""
    squares, lift = _squares(source, count), 1.0
    if not LEAST_SQUARES < squares < MOST_SQUARES:
        lift = LIFT if squares < 1 else 1 / LIFT
        for i in range(0, count, STRIP):
            store(source, i, load(source, i, STRIP) * lift)
        squares = _squares(source, count)
    unit = math.sqrt(squares) * float32(1 / ROW_LENGTH)
    inverse = float32(1) / unit if unit else float32(0)
    for i in range(0, count, STRIP):
        keep_rolled()
        store(target, i, low_shorts(load(source, i, STRIP) * inverse + ROUNDER))
    return unit / lift if squares < math.inf else math.nan


@inline
def _multiply(height: int, block: Block, tile: Tile) -> None:
    steps, c = block.layer.steps, splat_word(0, PANEL)
    a, b = block.rows + 4 * tile.row * steps, tile.panel + ROW_BYTES
    for run in range(block.runs):
        own = range(run * RUN_STEPS, min((run + 1) * RUN_STEPS, steps))
        words = sweep(dot_shorts, height, tile, a, 4 * steps, b, own, (c, c, c, c, c, c))
        for r in range(height):
            unit = read(block.units, (tile.row + r) * block.runs + run, float32)
            before = load(tile.sums, r * PANEL, PANEL) if run else splat(0, PANEL)
            store(tile.sums, r * PANEL, to_floats(nth(words, r)) * SHRINK * unit + before)


@inline
def _tile(block: Block, tile: Tile) -> None:
    at_height(_multiply, block, tile)


@inline
def _emit(block: Block, tile: Tile, corner: int, columns: int, biases: int) -> None:
    layer, scale = block.layer, load(tile.panel, 0, PANEL)
    bias = load(biases, 0, PANEL) if biases else splat(0, PANEL)
    for r in range(tile.height):
        y = load(tile.sums, r * PANEL, PANEL) * scale + bias
        finish(layer.epilogue, layer.out, corner + r * layer.out_stride, y, columns)


def short_product(p: ShortProduct, chunk: int, scratch: int) -> int:
    layer, share = p.layer, share_of(p.layer, chunk)
    depth, floats = p.patches.taps_y * p.patches.taps_x * p.depth, scratch + SUMS_BYTES
    runs, units = blocks(depth, RUN), floats + 4 * (depth + STRIP)
    rows = units + 4 * layer.row_block * runs
    for row in range(share.rows):
        _gather(p, share.row + row, floats)
        for run in range(runs):
            first, target = run * RUN, rows + 4 * (row * layer.steps + run * RUN_STEPS)
            unit = _shorten(floats + 4 * first, min(RUN, depth - first), target)
            write(units, row * runs + run, float32(unit))
    each_tile(_tile, _emit, Block(layer, rows, units, runs), layer, share, scratch)
    return Status.OK
