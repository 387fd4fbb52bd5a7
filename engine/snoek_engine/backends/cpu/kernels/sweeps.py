"""Small products inside a larger kernel, on operands that are in the cache.

Rows are cut into tiles of even height, and each panel of weights is swept over all of them.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from numba import types

from snoek_engine.backends.cpu.kernels.language import inline, primitive
from snoek_engine.backends.cpu.kernels.memory import blocks, prefetch
from snoek_engine.backends.cpu.kernels.simd import INT, REAL, Builder, Value
from snoek_engine.backends.cpu.kernels.staged import Code
from snoek_engine.backends.cpu.target import LANES, PANEL, ROWS

WIDTH = PANEL // LANES  # registers in a row of a tile
PREFETCHES = max(1, PANEL // 32)  # for each row of weights
# Where a panel is two registers, a tile of three covers an odd number without waste.
ODD_WIDTH, ODD_ROWS = 3, 4


class Sweep(NamedTuple):
    left: int
    left_step: int  # between rows
    runs: int  # in a row
    left_hop: int  # between runs
    depth: int  # of a run
    weights: int
    panels: int
    out: int
    out_step: int  # between rows
    out_hop: int  # between registers


class Heights(NamedTuple):
    least: int
    taller: int  # tiles with one row more, which come first
    tiles: int


@inline
def heights(rows: int, most: int) -> Heights:
    tiles = blocks(rows, most)
    least, taller = divmod(rows, tiles)
    return Heights(least, taller, tiles)


Finish = Callable[[int, Value], Value]  # from a register's number and its sum to what is stored


def _tile(
    code: Code, s: Sweep, height: int, starts: list[Value], step: Callable[[], None], finish: Finish
) -> None:
    sums = [[code.variable(start) for start in starts] for _ in range(height)]
    depth = code.builder.mul(s.runs, s.depth)
    with code.loop(s.runs) as run, code.loop(s.depth) as k:
        step()
        row = code.at(s.weights, (code.builder.mul(run, s.depth), PANEL), (k, PANEL))
        places = (divmod(register, WIDTH) for register in range(len(starts)))
        weights = [code.load(row, (depth, panel * PANEL), (i, LANES)) for panel, i in places]
        for i, line in enumerate(sums):
            value = code.broadcast(s.left, (run, s.left_hop), (i, s.left_step), (k, 1))
            for total, weight in zip(line, weights, strict=True):
                code.accumulate(total, value, weight)
    for i, line in enumerate(sums):
        for j, total in enumerate(line):
            code.store(finish(j, code.get(total)), s.out, (i, s.out_step), (j, s.out_hop))


def _tiles(code: Code, s: Sweep, h: Heights, least: int, most: int, *details: Any) -> None:
    counts = {least + 1: h.taller, least: code.builder.sub(h.tiles, h.taller)}
    for height, count in counts.items():
        if height <= most:
            with code.loop(count) as tile:
                row = code.builder.mul(tile, tile.type(height))
                _tile(code, _from_row(code, s, row), height, *details)
            s = _from_row(code, s, code.builder.mul(count, count.type(height)))


def _from_row(code: Code, s: Sweep, row: Value) -> Sweep:
    left, out = code.at(s.left, (row, s.left_step)), code.at(s.out, (row, s.out_step))
    return s._replace(left=left, out=out)


def _from_panel(code: Code, s: Sweep, panel: Value) -> Sweep:
    size = code.builder.mul(code.builder.mul(s.runs, s.depth), panel)
    out = code.at(s.out, (code.builder.mul(panel, s.out_hop), WIDTH))
    return s._replace(weights=code.at(s.weights, (size, PANEL)), out=out)


def _many(least: int, code: Code, sweep: Value, cut: Value, series: Value, pace: Value) -> None:
    first, h = Sweep(*code.fields(sweep)), Heights(*code.fields(cut))
    (count, plane, matrix), builder = code.fields(series), code.builder
    with code.loop(count) as point, code.loop(first.panels) as panel:
        left, out = (code.at(address, (point, plane)) for address in (first.left, first.out))
        s = first._replace(left=left, out=out, weights=code.at(first.weights, (point, matrix)))
        following = builder.add(panel, panel.type(1))
        more = builder.icmp_signed("<", following, s.panels)
        coming = _from_panel(code, s, following).weights, code.at(s.weights, (1, matrix))
        cursor = code.variable(builder.select(more, *coming))
        step = partial(_prefetch, code, cursor, pace)
        details = [code.splat(0)] * WIDTH, step, lambda _, total: total
        _tiles(code, _from_panel(code, s, panel), h, least, ROWS, *details)


def _prefetch(code: Code, cursor: Value, pace: Value) -> None:
    for _ in range(PREFETCHES):
        prefetch(code.builder, None, code.get(cursor))
        code.builder.store(code.builder.add(code.get(cursor), pace), cursor)


@primitive(lambda sweep, cut, series, pace: types.void(sweep, cut, types.UniTuple(INT, 3), INT))
def sweep_many(builder: Builder, _: Any, *values: Value) -> None:
    """A `series` of products: their number, and the steps between operands and between weights.

    Each panel prefetches the next, `pace` bytes further for each row that a tile reads.
    """
    code = Code(builder)
    for least in code.cases(code.fields(values[1])[0], range(1, ROWS + 1)):
        code.apart(f"sweep_many_{least}", partial(_many, least), *values)


def _clipped(
    width: int, least: int, code: Code, sweep: Value, cut: Value, bias: Value, *bounds: Value
) -> None:
    s, h = Sweep(*code.fields(sweep)), Heights(*code.fields(cut))
    with code.loop(s.panels) as panel:
        starts = [code.load(bias, (panel, PANEL), (i, LANES)) for i in range(width)]
        details = starts, lambda: None, lambda _, total: code.clip(total, *bounds)
        most = ROWS if width == WIDTH else ODD_ROWS
        _tiles(code, _from_panel(code, s, panel), h, least, most, *details)


def _clipping(width: int, most: int) -> Callable[[Sweep, Heights, int, float, float], None]:
    """A product with a bias, whose result is clipped."""

    @primitive(lambda sweep, cut, bias, low, high: types.void(sweep, cut, INT, REAL, REAL))
    def sweep_clipped(builder: Builder, _: Any, *values: Value) -> None:
        code = Code(builder)
        for least in code.cases(code.fields(values[1])[0], range(1, most + 1)):
            code.apart(f"sweep_{width}_{least}", partial(_clipped, width, least), *values)

    return sweep_clipped


sweep_panels, sweep_odd = _clipping(WIDTH, ROWS), _clipping(ODD_WIDTH, ODD_ROWS)
