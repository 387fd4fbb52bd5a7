"""Products by Winograd's inner product: x0 w0 + x1 w1 = (x0 + w1)(x1 + w0) - x0 x1 - w0 w1.

The last two terms are summed once for each row and each column, so a pair takes one multiply-add
and two additions, which some processors run beside their multiplications. Rows never meet.
The sums keep their digits only if x and w are of one size, so each row is scaled to its weights.
"""

import math
from itertools import chain
from typing import Any

from llvmlite import ir
from numba import float32, types
from numba.core import cgutils

from snoek_engine.backends.cpu.calls import Activation, Epilogue, Status
from snoek_engine.backends.cpu.calls.paired import (
    FEW_VALUES,
    HEADER,
    LINE,
    STATISTICS,
    STEP,
    SUMS,
    TILE_ROWS,
    Paired,
    tile_values,
)
from snoek_engine.backends.cpu.calls.product import Matrices
from snoek_engine.backends.cpu.kernels.elementwise import finish, settle
from snoek_engine.backends.cpu.kernels.language import inline, primitive, shared
from snoek_engine.backends.cpu.kernels.memory import at, blocks, prefetch, read, write
from snoek_engine.backends.cpu.kernels.simd import (
    INT,
    Builder,
    Value,
    Vec,
    absolute,
    keep_first,
    load,
    pointer,
    splat,
    store,
    total,
)
from snoek_engine.backends.cpu.target import LANES, PANEL, TARGET

# A tile's statistics: each row's sum over pairs, and what undoes its scale. The first is NaN for
# a row that cannot be scaled, such as one with an infinity or a lone huge value.
PAIRS, SCALES = 0, TILE_ROWS
LEAST_SQUARES, MOST_SQUARES = 2.0**-80, 2.0**80  # of a row that can be scaled
SETTLED_PANELS = 256 // PANEL  # are activated together, while they are in the cache
REGISTERS = PANEL // LANES
W0, W1, X0, X1 = 10, 12, 14, 15  # the registers of AVX2 that follow a tile's sums
CACHE_LINE = 64
PREFETCHES = blocks(4 * PANEL, CACHE_LINE)  # in a step, so that four tiles fetch a whole panel

_I32, _F32 = ir.IntType(32), ir.FloatType()
_REGISTER = ir.VectorType(_F32, LANES)
_tile_values = inline(tile_values)


def _shuffled(builder: Builder, left: Value, right: Value, lanes: Any) -> Value:
    return builder.shuffle_vector(left, right, ir.VectorType(_I32, len(lanes))(list(lanes)))


def _registers(builder: Builder, row: Value) -> list[Value]:
    return [_shuffled(builder, row, row, range(i, i + LANES)) for i in range(0, PANEL, LANES)]


def _joined(builder: Builder, parts: list[Value]) -> Value:
    while len(parts) > 1:
        lanes = range(2 * parts[0].type.count)
        halves = zip(parts[::2], parts[1::2], strict=True)
        parts = [_shuffled(builder, low, high, lanes) for low, high in halves]
    return parts[0]


@primitive(lambda row: row(row))
def _running_sums(builder: Builder, _: Any, row: Value) -> Value:
    """A pair's weights. Each register but the first is kept as its difference from the last."""
    first, *others = _registers(builder, row)
    sums = [first]
    for difference in others:
        sums.append(builder.fadd(sums[-1], difference))
    return _joined(builder, sums)


@primitive(lambda line: line(line))
def _partners(builder: Builder, result: Any, line: Value) -> Value:
    """The second of each pair in the place of the first, and zeros elsewhere."""
    lanes = [LINE + i if i % STEP else i + 1 for i in range(LINE)]
    return _shuffled(builder, line, result(None), lanes)


def _pinned(builder: Builder, value: Value, register: int) -> Value:
    """The value, here and in this register. AVX2 has none to spare, and LLVM alone would spill."""
    if TARGET.name != "avx2":
        return value
    kind, name = ir.FunctionType(value.type, [value.type]), f"{{ymm{register}}}"
    return builder.asm(kind, "", f"={name},{name},~{{memory}}", [value], side_effect=True)


def _tile_typing(*given: Any) -> Any:
    constants = all(isinstance(kind, types.IntegerLiteral) for kind in given)
    return types.void(*given, *[INT] * 6) if constants else None


@primitive(
    lambda height, streams, sums, tile, panel, lines, ahead, pace: _tile_typing(height, streams)
)
def _paired_sums(builder: Builder, _: Any, height: Value, streams: Value, *operands: Value) -> None:
    """A tile against a block of a panel. It fetches from so many parts of the block `ahead`."""
    (sums, tile, panel, lines, ahead, pace), word = operands, height.type
    rows, part = range(height.constant), 4 * LINE * PANEL // streams.constant

    def moved(address: Value, count: Value, size: int) -> Value:
        return builder.add(address, builder.mul(count, word(size)))

    def value(address: Value, index: int, register: int) -> Value:
        item = builder.load(pointer(builder, address, word(index), _F32, _F32), typ=_F32)
        single = builder.insert_element(_REGISTER(None), item, _I32(0))
        return _pinned(builder, _shuffled(builder, single, single, [0] * LANES), register)

    def weights(address: Value, row: int, first: int) -> list[Value]:
        places = (word(row * PANEL + i) for i in range(0, PANEL, LANES))
        loaded = (load(builder, _REGISTER, address, place, None) for place in places)
        return [_pinned(builder, w, register) for register, w in enumerate(loaded, first)]

    def add_product(row: int, column: int, left: Value, right: Value) -> None:
        cell, product = cells[row][column], builder.fmul(left, right, flags=["contract"])
        added = builder.fadd(builder.load(cell), product, flags=["contract"])
        builder.store(_pinned(builder, added, row * REGISTERS + column), cell)

    starts = weights(panel, 0, W0)
    cells = [
        [cgutils.alloca_once_value(builder, builder.fadd(x, start)) for start in starts]
        for x in (value(tile, PAIRS + row, X0) for row in rows)
    ]
    with cgutils.for_range(builder, lines) as loop:
        a = moved(builder.add(tile, word(4 * STATISTICS)), loop.index, 4 * TILE_ROWS * LINE)
        b = moved(builder.add(panel, word(4 * HEADER * PANEL)), loop.index, 4 * LINE * PANEL)
        fetched = moved(ahead, builder.mul(loop.index, pace), PREFETCHES * LINE // STEP)
        for k in range(0, LINE, STEP):
            for i in range(k // STEP * PREFETCHES, (k // STEP + 1) * PREFETCHES):
                for stream in range(streams.constant):
                    prefetch(builder, None, moved(moved(fetched, pace, i), lines, stream * part))
            pair = list(zip(weights(b, k, W0), weights(b, k + 1, W1), strict=True))
            for row in rows:
                x0, x1 = value(a, row * LINE + k, X0), value(a, row * LINE + k + 1, X1)
                x0 = _pinned(builder, x0, X0)
                for column, (w0, w1) in enumerate(pair):
                    x0 = _pinned(builder, builder.fadd(x0, w1), X0)
                    x1 = _pinned(builder, builder.fadd(x1, w0), X1)
                    add_product(row, column, x0, x1)
            for plain in range(k + 2, k + STEP):
                ws = weights(b, plain, W0)
                for row in rows:
                    x = value(a, row * LINE + plain, X0)
                    for column, w in enumerate(ws):
                        add_product(row, column, x, w)
    for i, cell in enumerate(chain(*cells)):
        store(builder, None, sums, word(i * LANES), builder.load(cell))


@inline
def _plain_line(a: int, b: int, line: int) -> Vec:
    a, b = a + 4 * line * TILE_ROWS * LINE, b + 4 * line * LINE * PANEL
    sums = splat(-0.0, PANEL)
    for k in range(0, LINE, STEP):
        sums += read(a, k, float32) * _running_sums(load(b, k * PANEL, PANEL))
        sums += read(a, k + 1, float32) * _running_sums(load(b, (k + 1) * PANEL, PANEL))
        sums += read(a, k + 2, float32) * load(b, (k + 2) * PANEL, PANEL)
        sums += read(a, k + 3, float32) * load(b, (k + 3) * PANEL, PANEL)
    return sums


@shared
def _plain_sums(sums: int, a: int, panel: int, lines: int) -> None:
    """One row with no pairs, which is right for any values. Memory is faster in three streams."""
    b, third, result = at(panel, HEADER * PANEL), lines // 3, splat(0, PANEL)
    for line in range(third):
        first, second = _plain_line(a, b, line), _plain_line(a, b, third + line)
        result += first + second + _plain_line(a, b, 2 * third + line)
    for line in range(3 * third, lines):
        result += _plain_line(a, b, line)
    store(sums, 0, result)


@shared
def _prepare(p: Paired, source_row: int, line: int, lines: int, tile: int, row: int) -> None:
    """Copy some lines of a row into a tile, at the size of the weights."""
    m, patches = p.matrices, p.matrices.patches
    rest, x = divmod(source_row, patches.width)
    image, y = divmod(rest, patches.height)
    start = image * patches.image_stride + y * patches.y_stride + x * patches.x_stride
    per_tap = blocks(m.depth, LINE)
    tap, skipped = divmod(line, per_tap)
    squares = pairs = sizes = splat(0, LINE)
    target, done = at(tile, STATISTICS + row * LINE), 0
    while done < lines:
        tap_y, tap_x = divmod(tap, patches.taps_x)
        source = m.a + 4 * (start + tap_y * patches.tap_y_stride + tap_x * patches.tap_x_stride)
        for k in range(skipped * LINE, min(per_tap, skipped + lines - done) * LINE, LINE):
            values = load(source, k, LINE) * load(p.balance, (line + done) * LINE, LINE)
            if m.depth - k < LINE:
                values = keep_first(values, m.depth - k, 0)
            store(target, done * TILE_ROWS * LINE, values)
            squares += values * values
            pairs += values * _partners(values)
            sizes += absolute(values)
            done += 1
        tap, skipped = tap + 1, 0
    square, pair, count = total(squares), total(pairs), float32(lines * LINE)
    mass = total(sizes)
    if not LEAST_SQUARES < square < MOST_SQUARES or mass * mass < FEW_VALUES * square:
        odd = mass != 0
        write(tile, PAIRS + row, float32(math.nan if odd else 0))
        write(tile, SCALES + row, float32(odd))
        return
    # Two outliers in one pair would swamp the other terms, so their row is made smaller.
    size = math.sqrt(square / count + abs(pair) / math.sqrt(count))
    factor = float32(1) / size
    for i in range(0, lines * TILE_ROWS * LINE, TILE_ROWS * LINE):
        store(target, i, load(target, i, LINE) * factor)
    write(tile, PAIRS + row, -pair * factor * factor)
    write(tile, SCALES + row, size)


@shared
def _multiply_panel(
    m: Matrices, row: int, rows: int, sums: int, panel: int, column: int, lines: int, ahead: int
) -> None:
    """The tiles follow `sums`. They share the job of fetching the weights that are `ahead`."""
    tile = at(sums, SUMS)
    tiles = blocks(rows, TILE_ROWS)
    least, taller = divmod(rows, tiles)
    streams = 1 if tiles >= STEP else 2
    pace = min(CACHE_LINE, blocks(4 * (STEP * PANEL + 4), tiles * streams * PREFETCHES))
    prefetch(at(m.epilogue.bias, column))
    for number in range(tiles):
        height, index = least + (number < taller), row * m.out_stride + column
        for i in range(TILE_ROWS):
            prefetch((m.epilogue.residual or m.out) + 4 * (index + i * m.out_stride))
        if height == 5 and streams == 1:
            _paired_sums(5, 1, sums, tile, panel, lines, ahead, pace)
        elif streams == 1:
            _paired_sums(4, 1, sums, tile, panel, lines, ahead, pace)
        elif height == 5:
            _paired_sums(5, 2, sums, tile, panel, lines, ahead, pace)
        elif height == 4:
            _paired_sums(4, 2, sums, tile, panel, lines, ahead, pace)
        elif height > 1:
            _paired_sums(3, 2, sums, tile, panel, lines, ahead, pace)
        scale = load(panel, PANEL, PANEL)
        bias = load(m.epilogue.bias, column, PANEL) if m.epilogue.bias else splat(0, PANEL)
        for i in range(height):
            if height == 1 or math.isnan(read(tile, PAIRS + i, float32)):
                _plain_sums(at(sums, i * PANEL), at(tile, STATISTICS + i * LINE), panel, lines)
            y = load(sums, i * PANEL, PANEL) * scale * read(tile, SCALES + i, float32) + bias
            finish(m.epilogue, m.out, index + i * m.out_stride, y, m.columns - column)
        row, tile = row + height, at(tile, _tile_values(lines))
        ahead += pace * lines * PREFETCHES * LINE // STEP


@inline
def _prepare_tiles(p: Paired, row: int, rows: int, line: int, lines: int, tile: int) -> None:
    tiles = blocks(rows, TILE_ROWS)
    least, taller = divmod(rows, tiles)
    for number in range(tiles):
        height = least + (number < taller)
        for i in range(height):
            _prepare(p, row + i, line, lines, tile, i)
        row, tile = row + height, at(tile, _tile_values(lines))


def paired(p: Paired, chunk: int, scratch: int) -> int:
    """Each block of depth is a product of its own, which is added to those before it."""
    m, panels = p.matrices, blocks(p.matrices.columns, PANEL)
    row_block, panel_block = divmod(chunk, blocks(panels, p.panel_block))
    row, first = row_block * p.row_block, panel_block * p.panel_block
    rows, end = min(p.row_block, p.rows - row), min(first + p.panel_block, panels)
    depth = blocks(m.patches.taps_y * m.patches.taps_x * m.depth, LINE)
    stride = 4 * PANEL * (depth * LINE + HEADER * blocks(depth, p.line_block))
    weights, (bias, residual, activation) = m.b, m.epilogue
    for block in range(blocks(depth, p.line_block)):
        line = block * p.line_block
        lines = min(p.line_block, depth - line)
        _prepare_tiles(p, row, rows, line, lines, at(scratch, SUMS))
        last, following = line + lines == depth, weights + 4 * PANEL * (HEADER + lines * LINE)
        epilogue = Epilogue(bias, residual, activation if last else Activation(0, 0.0, 0.0))
        part = Matrices(m.a, m.patches, m.b, m.depth, m.columns, m.out, m.out_stride, epilogue)
        for group in range(first, end, SETTLED_PANELS):
            for panel in range(group, min(group + SETTLED_PANELS, end)):
                own = weights + panel * stride
                ahead = own + stride
                if panel + 1 == end:
                    ahead = following + (panel if last else first) * stride
                _multiply_panel(part, row, rows, scratch, own, panel * PANEL, lines, ahead)
            count = min((group + SETTLED_PANELS) * PANEL, end * PANEL, m.columns) - group * PANEL
            for done in range(row, row + rows):
                settle(epilogue, m.out, done * m.out_stride + group * PANEL, count)
        weights, bias, residual = following, 0, m.out
    return Status.OK
