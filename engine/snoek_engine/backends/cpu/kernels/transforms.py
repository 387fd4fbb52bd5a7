"""The inner loops of Winograd's method, written out for each number of points.

A transform works on runs of `count` values. Each point has its own run, a `step` after the last
point's, and the whole is repeated `repeats` times, a `hop` further each time.
"""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
from numba import types

from snoek_engine.backends.cpu.kernels.language import primitive
from snoek_engine.backends.cpu.kernels.memory import prefetch
from snoek_engine.backends.cpu.kernels.simd import INT, Builder, Value
from snoek_engine.backends.cpu.kernels.staged import Code
from snoek_engine.backends.cpu.target import LANES, PANEL, ROWS
from snoek_engine.backends.cpu.toom_cook import PAIRS, input_transform

RUNS = types.UniTuple(INT, 3)  # an address, a step and a hop
PREFETCHES = max(1, PANEL // 32)  # for each row of weights


def _vectors(
    code: Code, points: int, source: Value, target: Value, count: Value, repeats: Value
) -> Iterator[tuple[list[Value], Value, Value]]:
    """Loops over the runs. Gives a vector of each point, and the target's address and step."""
    ends = [[code.builder.extract_value(runs, i) for i in range(3)] for runs in (source, target)]
    with code.loop(repeats) as repeat, code.loop(count, LANES) as i:
        start, place = (code.at(address, (repeat, hop), (i, 1)) for address, _, hop in ends)
        yield [code.load(start, (k, ends[0][1])) for k in range(points)], place, ends[1][1]


def _forward(points: int, code: Code, *runs: Value) -> None:
    """The rows of a pair differ only in the sign of every other term."""
    rows, paired = input_transform(points), 2 * len(PAIRS[points])
    for inputs, place, step in _vectors(code, points, *runs):
        for k in range(0, paired, 2):
            same = code.combine((rows[k] + rows[k + 1]) / 2, inputs)
            opposite = code.combine((rows[k] - rows[k + 1]) / 2, inputs)
            code.store(code.add(same, opposite), place, (k, step))
            code.store(code.subtract(same, opposite), place, (k + 1, step))
        for k in range(paired, points):
            code.store(code.combine(rows[k], inputs), place, (k, step))


def _backward(points: int, code: Code, outputs: Value, *runs: Value) -> None:
    """The point 0 adds only to the first output, and infinity to the last."""
    pairs, builder = np.array(PAIRS[points]), code.builder
    for (*finite, infinite), place, step in _vectors(code, points, *runs):
        halves = list(zip(finite[::2], finite[1::2], strict=False))
        terms = [code.add(*x) for x in halves], [code.subtract(*x) for x in halves]
        done = builder.append_basic_block()
        for k in range(max(1, points - 1)):
            output = code.combine(pairs**k, terms[k % 2])
            if k == 0 and len(finite) % 2:
                output = code.add(output, finite[-1])
            with builder.if_then(builder.icmp_signed("==", outputs, outputs.type(k + 1))):
                code.store(code.add(output, infinite), place, (k, step))
                builder.branch(done)
            code.store(output, place, (k, step))
        builder.branch(done)
        builder.position_at_end(done)


@primitive(lambda points, source, target, count, repeats: types.void(INT, RUNS, RUNS, INT, INT))
def forward(builder: Builder, _: Any, choice: Value, *runs: Value) -> None:
    """From inputs to points."""
    code = Code(builder)
    for points in code.cases(choice, PAIRS):
        code.apart(f"forward_{points}", partial(_forward, points), *runs)


@primitive(
    lambda points, outputs, source, target, count, repeats: types.void(
        INT, INT, RUNS, RUNS, INT, INT
    )
)
def backward(builder: Builder, _: Any, choice: Value, *runs: Value) -> None:
    """From products to outputs."""
    code = Code(builder)
    for points in code.cases(choice, PAIRS):
        code.apart(f"backward_{points}", partial(_backward, points), *runs)


@primitive(
    lambda height, left, runs, depth, panel, out, stride, ahead, pace: types.void(
        INT, RUNS, *[INT] * 7
    )
)
def tile_product(builder: Builder, _: Any, choice: Value, left: Value, *numbers: Value) -> None:
    """`height` rows, each of `runs` runs of `depth` values, times a panel.

    It also prefetches from `ahead`, going `pace` bytes further each time.
    """
    code, (runs, depth, panel, out, stride, ahead, pace) = Code(builder), numbers
    first, step, hop = (builder.extract_value(left, i) for i in range(3))
    for height in code.cases(choice, range(1, ROWS + 1)):
        columns, cursor = range(0, PANEL, LANES), code.variable(ahead)
        sums = [[code.variable(code.splat(0)) for _ in columns] for _ in range(height)]
        with code.loop(runs) as run, code.loop(depth) as k:
            for _ in range(PREFETCHES):
                prefetch(builder, None, code.get(cursor))
                builder.store(builder.add(code.get(cursor), pace), cursor)
            row = code.at(panel, (builder.mul(run, depth), PANEL), (k, PANEL))
            weights = [code.load(row, (column, 1)) for column in columns]
            for i, line in enumerate(sums):
                value = code.broadcast(first, (run, hop), (i, step), (k, 1))
                for total, weight in zip(line, weights, strict=True):
                    code.accumulate(total, value, weight)
        for i, line in enumerate(sums):
            for column, total in zip(columns, line, strict=True):
                code.store(code.get(total), out, (i, stride), (column, 1))
