"""Winograd's convolution, for any taps, stride and dilation, with its own tile along each axis.

Whole lines of pixels are transformed along y. Each point of that is a convolution along x, which
is done from start to end while it is in the cache: transformed, multiplied, and transformed back.
Last, the lines are transformed back along y.
"""

from typing import NamedTuple

from numba import float32

from snoek_engine.backends.cpu.calls import Function, Status
from snoek_engine.backends.cpu.calls.winograd import Region, Share, Tiling, Winograd
from snoek_engine.backends.cpu.kernels.elementwise import activate, settle
from snoek_engine.backends.cpu.kernels.language import inline, shared
from snoek_engine.backends.cpu.kernels.memory import blocks, read, write
from snoek_engine.backends.cpu.kernels.simd import load, splat, store, store_first, total
from snoek_engine.backends.cpu.kernels.transforms import (
    PREFETCHES,
    backward,
    forward,
    tile_product,
)
from snoek_engine.backends.cpu.kernels.vector_math import at_least, at_most
from snoek_engine.backends.cpu.target import LANES, PANEL, ROWS

Runs = tuple[int, int, int]


class Span(NamedTuple):
    first: int
    size: int


class Block(NamedTuple):
    """What a chunk computes, and where."""

    group: int
    lines: Span
    bands: Span
    panels: Span
    scratch: int


@inline
def _span(share: Share, block: int) -> Span:
    first = share.count * block // share.blocks
    return Span(first, share.count * (block + 1) // share.blocks - first)


@inline
def _slice(b: Block, region: Region, index: int) -> int:
    return b.scratch + 4 * (region.start + index * region.step)


@inline
def _runs(axis: Tiling, point: int) -> int:
    return axis.parts * axis.phases if point < axis.points - 1 else axis.whole_runs


@inline
def _row(p: Winograd, b: Block, line: int, run: int, point: int) -> int:
    return _slice(b, p.rows, (line * _runs(p.y, 0) + run) * p.y.points + point)


@inline
def _first_row(p: Winograd, line: int) -> tuple[int, int]:
    """The image and the first row of the output that a line of tiles makes."""
    band, offset = divmod(line, p.y.dilation)
    image, band = divmod(band, blocks(p.target.height, p.y.outputs * p.y.dilation))
    return image, band * p.y.outputs * p.y.dilation + offset


@inline
def _clear(line: int, start: int, end: int) -> None:
    for i in range(start, end, LANES):
        store_first(line, i, splat(0, LANES), end - i)


@inline
def _copy(source: int, target: int, count: int) -> None:
    for i in range(0, count, LANES):
        store(target, i, load(source, i, LANES))


@inline
def _fetch(p: Winograd, b: Block, image: int, y: int, line: int) -> None:
    """The pixels of one row that the block reads, with their padding."""
    x, channels = p.x, p.source.channels
    left = b.bands.first * x.outputs * x.dilation * x.stride - p.left
    pixels = (b.bands.size * x.outputs + x.parts * x.taps - 1) * x.dilation * x.stride
    start, end = max(0, -left), min(pixels, p.source.width - left)
    if start >= end or not 0 <= y < p.source.height:
        _clear(line, 0, pixels * channels)
        return
    index = image * p.image_stride + y * p.y_stride + (left + start) * p.x_stride
    source = p.source.address + 4 * (index + b.group * channels * p.channel_stride)
    target, count = line + 4 * start * channels, (end - start) * channels
    if p.channel_stride != 1:
        for c in range(channels):
            for i in range(end - start):
                value = read(source, c * p.channel_stride + i * p.x_stride, float32)
                write(target, i * channels + c, value)
        source = target
    elif p.x_stride != channels:
        for i in range(end - start):
            _copy(source + 4 * i * p.x_stride, target + 4 * i * channels, channels)
        source = target
    if p.prologue.function != Function.IDENTITY:
        activate(p.prologue, source, target, count)
    elif source != target:
        _copy(source, target, count)
    _clear(line, 0, start * channels)
    _clear(line, end * channels, pixels * channels)


@inline
def _transform_rows(p: Winograd, b: Block) -> None:
    x, y, runs = p.x, p.y, _runs(p.y, 0)
    pixels = (b.bands.size * x.outputs + x.parts * x.taps - 1) * x.dilation * x.stride
    for line in range(b.lines.size):
        image, row = _first_row(p, b.lines.first + line)
        for run in range(runs):
            part, phase = divmod(run, y.phases)
            first = _row(p, b, line, run, 0)
            for i in range(y.points):
                top = (row + (part * y.taps + i) * y.dilation) * y.stride + phase - p.top
                _fetch(p, b, image, top, first + 4 * i * p.rows.step)
            if y.points > 1:
                rows = first, p.rows.step, 0
                forward(y.points, rows, rows, pixels * p.source.channels, 1)


@inline
def _transform_tiles(p: Winograd, b: Block, point: int) -> None:
    """Tiles are in the order [lines][offsets within a band][bands]."""
    x, channels = p.x, p.source.channels
    step, count = x.dilation * x.stride * channels, x.phases * channels
    tile, hop = _slice(b, p.planes, 1), x.outputs * step
    for line in range(b.lines.size):
        for offset in range(x.dilation):
            for run in range(_runs(p.y, point)):
                row = _row(p, b, line, run, point)
                for part in range(x.parts):
                    source = row + 4 * (offset * channels + part * x.taps * step)
                    target = tile + 4 * (run * x.parts + part) * count, p.planes.step, p.depth
                    forward(x.points, (source, step, hop), target, count, b.bands.size)
            tile += 4 * b.bands.size * p.depth


@shared
def _multiply(
    left: Runs, rows: int, runs: int, depth: int, weights: Span, after: int, out: int
) -> None:
    """Against `weights.size` panels. Each prefetches the next, and the last what is at `after`."""
    (panel, panels), size, tiles = weights, 4 * runs * depth * PANEL, blocks(rows, ROWS)
    (least, taller), pace = divmod(rows, tiles), min(64, blocks(4 * PANEL, tiles * PREFETCHES))
    for column in range(0, panels * PANEL, PANEL):
        row, ahead = 0, panel + size if column + PANEL < panels * PANEL else after
        for tile in range(tiles):
            height, a = least + (tile < taller), (left[0] + 4 * row * left[1], left[1], left[2])
            place = out + 4 * (row * panels * PANEL + column)
            tile_product(height, a, runs, depth, panel, place, panels * PANEL, ahead, pace)
            row, ahead = row + height, ahead + runs * depth * PREFETCHES * pace
        panel += size


@inline
def _multiply_points(p: Winograd, b: Block, point: int, weights: int) -> int:
    """Takes the address of this point's weights, and returns that of the next one's."""
    x, channels, runs = p.x, p.source.channels, _runs(p.y, point)
    tiles = b.lines.size * x.dilation * b.bands.size
    for j in range(x.points):
        depth, last = _runs(x, j) * channels, j + 1 == x.points
        own = Span(weights + 4 * b.panels.first * runs * depth * PANEL, b.panels.size)
        weights += 4 * p.panels.count * runs * depth * PANEL
        coming = _runs(p.y, point + last) * _runs(x, 0 if last else j + 1) * channels
        left = _slice(b, p.planes, j + 1), p.depth, x.parts * x.phases * channels
        after = weights + 4 * b.panels.first * coming * PANEL
        _multiply(left, tiles, runs, depth, own, after, _slice(b, p.planes, j))
    return weights


@inline
def _restore_tiles(p: Winograd, b: Block, point: int) -> None:
    x, columns, tile = p.x, b.panels.size * PANEL, _slice(b, p.planes, 0)
    step = x.dilation * columns
    for line in range(b.lines.size):
        row = _row(p, b, line, 0, point)
        for offset in range(x.dilation):
            target = row + 4 * offset * columns, step, x.outputs * step
            backward(
                x.points, x.outputs, (tile, p.planes.step, columns), target, columns, b.bands.size
            )
            tile += 4 * b.bands.size * columns


@inline
def _finish(p: Winograd, b: Block, sums: int, pixel: int, pixels: int) -> bool:
    """Write one row of the block to the target. Returns whether every sum was finite."""
    first, columns = b.panels.first * PANEL, b.panels.size * PANEL
    count, first = min(columns, p.target.channels - first), first + b.group * p.target.channels
    (bias, residual, (function, low, high)), out = p.epilogue, p.target.address
    start, probe = pixel * p.target_stride + first, splat(0, PANEL)
    for i in range(pixels):
        index = start + i * p.target_stride
        for c in range(0, count, PANEL):
            value = load(sums, i * columns + c, PANEL)
            probe += value - value  # stays 0 until an infinity or NaN comes
            if bias:
                value += load(bias, first + c, PANEL)
            if residual:
                value += load(residual, index + c, PANEL)
            if function == Function.CLIP:
                value = at_most(at_least(value, low), high)
            store_first(out, index + c, value, count - c)
    whole = count == p.target_stride
    for i in range(1 if whole else pixels):
        settle(p.epilogue, out, start + i * p.target_stride, pixels * count if whole else count)
    return total(probe) == 0


@inline
def _restore_rows(p: Winograd, b: Block) -> bool:
    y, band, finite = p.y, p.x.outputs * p.x.dilation, True
    left = b.bands.first * band
    pixels = min(b.bands.size * band, p.target.width - left)
    for line in range(b.lines.size):
        image, row = _first_row(p, b.lines.first + line)
        first = _row(p, b, line, 0, 0)
        if y.points > 1:
            rows = first, p.rows.step, 0
            backward(y.points, y.outputs, rows, rows, pixels * b.panels.size * PANEL, 1)
        for i in range(min(y.outputs, blocks(p.target.height - row, y.dilation))):
            pixel = (image * p.target.height + row + i * y.dilation) * p.target.width + left
            finite &= _finish(p, b, first + 4 * i * p.rows.step, pixel, pixels)
    return finite


def winograd(p: Winograd, chunk: int, scratch: int) -> int:
    rest, bands = divmod(chunk, p.bands.blocks)
    rest, lines = divmod(rest, p.lines.blocks)
    group, panels = divmod(rest, p.panels.blocks)
    spans = _span(p.lines, lines), _span(p.bands, bands), _span(p.panels, panels)
    b = Block(group, spans[0], spans[1], spans[2], scratch)
    down = (p.y.points - 1) * _runs(p.y, 0) + p.y.whole_runs
    across = (p.x.points - 1) * _runs(p.x, 0) + p.x.whole_runs
    weights = p.weights + 4 * group * down * across * p.source.channels * p.panels.count * PANEL
    _transform_rows(p, b)
    for point in range(p.y.points):
        _transform_tiles(p, b, point)
        weights = _multiply_points(p, b, point, weights)
        _restore_tiles(p, b, point)
    return Status.OK if _restore_rows(p, b) else Status.NOT_FINITE
