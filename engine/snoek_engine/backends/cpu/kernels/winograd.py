"""Winograd's F(2x2, 3x3) and F(4x4, 3x3): 16 or 36 multiplies where direct needs 36 or 144.

A tile of the input is transformed into points, (side + 2)^2 of them. Each point has a plane
of [tile][channel], which is multiplied by its own weights, and the result is transformed back.
The transforms use the points 0, 1, -1 and, for the larger tile, 2 and -2.
"""

from numba import int64

from snoek_engine.backends.cpu.calls import Matrix, Status
from snoek_engine.backends.cpu.calls.winograd import TILE_SCRATCH, TILE_VALUES, Stage, Winograd
from snoek_engine.backends.cpu.kernels.elementwise import finish, settle
from snoek_engine.backends.cpu.kernels.language import inline, shared
from snoek_engine.backends.cpu.kernels.memory import at, blocks, read, write
from snoek_engine.backends.cpu.kernels.product import multiply_plain
from snoek_engine.backends.cpu.kernels.simd import Vec, load, splat, store, total
from snoek_engine.backends.cpu.target import LANES, PANEL

Six = tuple[Vec, Vec, Vec, Vec, Vec, Vec]


@inline
def _padded(channels: int) -> int:
    return blocks(channels, PANEL) * PANEL


@inline
def _forward(side: int, d: Six, target: int, step: int) -> None:
    d0, d1, d2, d3, d4, d5 = d
    if side == 2:
        store(target, 0, d0 - d2)
        store(target, step, d1 + d2)
        store(target, 2 * step, d2 - d1)
        store(target, 3 * step, d3 - d1)
        return
    even, odd, near, far = d4 - 4 * d2, d3 - 4 * d1, d4 - d2, d3 - d1
    store(target, 0, 4 * (d0 - d2) + near)
    store(target, step, even + odd)
    store(target, 2 * step, even - odd)
    store(target, 3 * step, near + 2 * far)
    store(target, 4 * step, near - 2 * far)
    store(target, 5 * step, d5 - d3 - 4 * far)


@inline
def _backward(side: int, m: Six) -> tuple[Vec, Vec, Vec, Vec]:
    m0, m1, m2, m3, m4, m5 = m
    s, t = m1 + m2, m1 - m2
    if side == 2:
        return m0 + s, t + m3, s, t
    u, v = m3 + m4, m3 - m4
    return m0 + s + u, t + 2 * v, s + 4 * u, t + 8 * v + m5


@inline
def _line(side: int, source: int, step: int) -> Six:
    """The side + 2 vectors of a row or column; any further ones are not used."""
    d0, d1 = load(source, 0, LANES), load(source, step, LANES)
    d2, d3 = load(source, 2 * step, LANES), load(source, 3 * step, LANES)
    if side == 2:
        return d0, d1, d2, d3, d0, d0
    return d0, d1, d2, d3, load(source, 4 * step, LANES), load(source, 5 * step, LANES)


@inline
def _pixels(side: int, table: int, first: int, channel: int) -> Six:
    """As `_line`, for pixels whose addresses are in a table."""
    d0 = load(read(table, first, int64), channel, LANES)
    d1 = load(read(table, first + 1, int64), channel, LANES)
    d2 = load(read(table, first + 2, int64), channel, LANES)
    d3 = load(read(table, first + 3, int64), channel, LANES)
    if side == 2:
        return d0, d1, d2, d3, d0, d0
    d4 = load(read(table, first + 4, int64), channel, LANES)
    return d0, d1, d2, d3, d4, load(read(table, first + 5, int64), channel, LANES)


@inline
def _corner(side: int, p: Winograd, tile: int) -> tuple[int, int, int]:
    line, x = divmod(tile, blocks(p.target.width, side))
    image, y = divmod(line, blocks(p.target.height, side))
    return image, y * side, x * side


@inline
def _transform_input(side: int, p: Winograd, tile: int, planes: int, work: int) -> None:
    source, span, table = p.source, side + 2, at(work, TILE_VALUES)
    image, top, left = _corner(side, p, tile)
    for i in range(span):
        for j in range(span):
            y, x = top + i - p.top, left + j - p.left
            index = ((image * source.height + y) * source.width + x) * source.channels
            inside = 0 <= y < source.height and 0 <= x < source.width
            write(table, i * span + j, source.address + 4 * index if inside else p.zeros)
    for c in range(0, source.channels, LANES):
        for i in range(span):
            _forward(side, _pixels(side, table, i * span, c), work + 4 * i * span * LANES, LANES)
        for j in range(span):
            column = _line(side, work + 4 * j * LANES, span * LANES)
            _forward(side, column, planes + 4 * (j * p.source_plane + c), span * p.source_plane)


@inline
def _transform_output(side: int, p: Winograd, tile: int, planes: int, work: int) -> bool:
    """Returns whether every sum was finite."""
    target, span, channels = p.target, side + 2, p.target.channels
    image, top, left = _corner(side, p, tile)
    height, width = min(side, target.height - top), min(side, target.width - left)
    corner = ((image * target.height + top) * target.width + left) * channels
    probe = splat(0, LANES)  # stays 0 until an infinity or NaN is multiplied into it
    for c in range(0, channels, LANES):
        for j in range(span):
            column = _line(side, planes + 4 * (j * p.target_plane + c), span * p.target_plane)
            y0, y1, y2, y3 = _backward(side, column)
            store(work, j * LANES, y0)
            store(work, (span + j) * LANES, y1)
            if side == 4:
                store(work, (2 * span + j) * LANES, y2)
                store(work, (3 * span + j) * LANES, y3)
        bias = load(p.epilogue.bias, c, LANES) if p.epilogue.bias else splat(0, LANES)
        for i in range(height):
            y0, y1, y2, y3 = _backward(side, _line(side, work + 4 * i * span * LANES, LANES))
            probe += 0.0 * (y0 + y1 + y2 + y3)
            index, count = corner + i * target.width * channels + c, channels - c
            finish(p.epilogue, target.address, index, y0 + bias, count)
            if width > 1:
                finish(p.epilogue, target.address, index + channels, y1 + bias, count)
            if width > 2:
                finish(p.epilogue, target.address, index + 2 * channels, y2 + bias, count)
            if width > 3:
                finish(p.epilogue, target.address, index + 3 * channels, y3 + bias, count)
    for i in range(height):
        settle(p.epilogue, target.address, corner + i * target.width * channels, width * channels)
    return total(probe) == 0


@shared
def _input(p: Winograd, tile: int, planes: int, work: int) -> None:
    if p.side == 4:
        _transform_input(4, p, tile, planes, work)
    else:
        _transform_input(2, p, tile, planes, work)


@shared
def _output(p: Winograd, tile: int, planes: int, work: int) -> bool:
    if p.side == 4:
        return _transform_output(4, p, tile, planes, work)
    return _transform_output(2, p, tile, planes, work)


def winograd(p: Winograd, chunk: int, scratch: int) -> int:
    """When all stages run together, the planes follow TILE_SCRATCH."""
    points, fused = (p.side + 2) ** 2, p.stage == Stage.ALL
    depth, columns = _padded(p.source.channels), _padded(p.target.channels)
    sources = at(scratch, TILE_SCRATCH) if fused else p.planes
    targets = at(sources, points * p.source_plane)
    first = chunk * p.block if fused else 0
    count = min(p.block, p.tiles - first)
    tiles = range(count) if fused else range(chunk, chunk + 1)
    finite = True
    if fused or p.stage == Stage.INPUT:
        for tile in tiles:
            _input(p, first + tile, at(sources, tile * depth), scratch)
    if fused or p.stage == Stage.PRODUCT:
        for point in range(points) if fused else range(chunk, chunk + 1):
            a = Matrix(at(sources, point * p.source_plane), depth, 1)
            out = Matrix(at(targets, point * p.target_plane), columns, 1)
            weights = at(p.weights, point * p.source.channels * columns)
            multiply_plain(a, weights, out, count, p.source.channels, columns)
    if fused or p.stage == Stage.OUTPUT:
        for tile in tiles:
            finite &= _output(p, first + tile, at(targets, tile * columns), scratch)
    return Status.OK if finite else Status.NOT_FINITE
