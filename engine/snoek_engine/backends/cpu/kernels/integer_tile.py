"""The tile that bytes and shorts share, and its walk over a chunk."""

from collections.abc import Callable
from typing import Any, NamedTuple

from numba import int32

from snoek_engine.backends.cpu.integer_layout import ROW_BYTES, TILE_BYTES, Layer
from snoek_engine.backends.cpu.kernels.elementwise import settle
from snoek_engine.backends.cpu.kernels.language import inline
from snoek_engine.backends.cpu.kernels.memory import at, blocks, prefetch, read
from snoek_engine.backends.cpu.kernels.simd import Vec
from snoek_engine.backends.cpu.kernels.words import (
    keep_rolled,
    load_words,
    splat_word,
)
from snoek_engine.backends.cpu.target import PANEL, ROWS

Sums = tuple[Vec, Vec, Vec, Vec, Vec, Vec]

LINE = 64
PREFETCHES = 2 if ROW_BYTES > LINE else 1  # for each row of weights that a tile reads


class Share(NamedTuple):
    """A chunk's part of a layer."""

    group: int
    row: int
    rows: int
    first_panel: int
    end_panel: int


class Tile(NamedTuple):
    number: int
    row: int  # within the share
    height: int
    panel: int  # its address
    sums: int
    ahead: int  # what to prefetch
    pace: int


@inline
def share_of(layer: Layer, chunk: int) -> Share:
    panels = blocks(layer.columns, PANEL)
    rest, across = divmod(chunk, blocks(panels, layer.panel_share))
    group, down = divmod(rest, blocks(layer.rows, layer.row_block))
    row, panel = down * layer.row_block, across * layer.panel_share
    rows = min(layer.row_block, layer.rows - row)
    return Share(group, row, rows, panel, min(panel + layer.panel_share, panels))


@inline
def tile_start(rows: int, number: int) -> int:
    """Heights are even: 20 rows are 5 + 5 + 5 + 5, since a tile of 2 would run at half speed."""
    return rows * number // blocks(rows, ROWS)


@inline
def each_tile(
    multiply: Callable[[Any, Tile], None],
    emit: Callable[[Any, Tile, int, int, int], None],
    state: Any,
    layer: Layer,
    share: Share,
    scratch: int,
) -> None:
    """`emit` gets the index of a tile's corner, the columns from there on, and their bias.

    It follows a whole block of panels, or it would wait for the last sums of each.
    Tiles share the job of prefetching the next block, which lies just after theirs.
    """
    tiles, size = blocks(share.rows, ROWS), layer.panel_bytes
    weights = layer.weights + share.group * blocks(layer.columns, PANEL) * size
    pace = min(LINE, blocks(size, layer.steps * tiles * PREFETCHES))
    for block in range(blocks(share.end_panel - share.first_panel, layer.panel_block)):
        first = share.first_panel + block * layer.panel_block
        count, panels = min(layer.panel_block, share.end_panel - first), weights + first * size
        ahead, row = panels + count * size, 0
        column, columns = share.group * layer.columns + first * PANEL, layer.columns - first * PANEL
        for number in range(tiles):
            height = tile_start(share.rows, number + 1) - row
            for i in range(count):
                sums = scratch + i * TILE_BYTES
                multiply(state, Tile(number, row, height, panels + i * size, sums, ahead, pace))
                ahead += layer.steps * PREFETCHES * pace
            corner = (share.row + row) * layer.out_stride + column
            for i in range(count):
                tile = Tile(number, row, height, panels + i * size, scratch + i * TILE_BYTES, 0, 0)
                bias = at(layer.epilogue.bias, column + i * PANEL)
                emit(state, tile, corner + i * PANEL, columns - i * PANEL, bias)
            for r in range(height):
                index = corner + r * layer.out_stride
                settle(layer.epilogue, layer.out, index, min(count * PANEL, columns))
            row += height


@inline
def sweep(
    dot: Callable[[Vec, Vec, Vec], Vec],
    height: int,
    tile: Tile,
    a: int,
    stride: int,
    b: int,
    steps: range,
    sums: Sums,
) -> Sums:
    """Multiply `height` rows by a panel. `height` is a constant, so its tests cost nothing."""
    c0, c1, c2, c3, c4, c5 = sums
    ahead = tile.ahead + steps.start * PREFETCHES * tile.pace
    for k in steps:
        keep_rolled()  # spans are short, and would spend their time in the remainder
        for _ in range(PREFETCHES):
            prefetch(ahead)
            ahead += tile.pace
        w = load_words(b + k * ROW_BYTES, PANEL)
        c0 = dot(c0, splat_word(read(a, k, int32), PANEL), w)
        if height > 1:
            c1 = dot(c1, splat_word(read(a + stride, k, int32), PANEL), w)
        if height > 2:
            c2 = dot(c2, splat_word(read(a + 2 * stride, k, int32), PANEL), w)
        if height > 3:
            c3 = dot(c3, splat_word(read(a + 3 * stride, k, int32), PANEL), w)
        if height > 4:
            c4 = dot(c4, splat_word(read(a + 4 * stride, k, int32), PANEL), w)
        if height > 5:
            c5 = dot(c5, splat_word(read(a + 5 * stride, k, int32), PANEL), w)
    return c0, c1, c2, c3, c4, c5


@inline
def at_height(run: Callable[[int, Any, Tile], None], state: Any, tile: Tile) -> None:
    """Call with the tile's height as a constant."""
    if tile.height == 6:
        run(6, state, tile)
    elif tile.height == 5:
        run(5, state, tile)
    elif tile.height == 4:
        run(4, state, tile)
    elif tile.height == 3:
        run(3, state, tile)
    elif tile.height == 2:
        run(2, state, tile)
    else:
        run(1, state, tile)
