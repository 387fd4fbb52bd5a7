"""Softmax, layer norm, reductions and Gather."""

import math
from functools import partial

import onnx_ir as ir

from snoek_engine.backends.cuda.calls import Source
from snoek_engine.backends.cuda.lowering.registry import lowers
from snoek_engine.backends.cuda.tape import ITEMS, STATUS, Tape
from snoek_engine.backends.cuda.weights import Weights
from snoek_engine.backends.planned import rows
from snoek_engine.backends.planned.arena import rounded_up
from snoek_engine.backends.planned.lowering import Lowered
from snoek_engine.backends.planned.views import View
from snoek_engine.rewrites.editing import inputs

WARP = 32


def _threads(values: int) -> int:
    """For a block that reads so many values: a few for each thread."""
    return min(rounded_up(-(-values // 4), WARP), 1024)


def add_softmax(source: Source, tape: Tape, x: View, y: View, columns: int) -> None:
    tape.launch(source, "softmax", (x.size // columns,), _threads(columns), x, y, columns)


@lowers("Softmax")
def softmax(node: ir.Node, weights: Weights) -> Lowered:
    return rows.softmax(node, partial(add_softmax, weights.source("rows")))


@lowers("LayerNormalization")
def layer_norm(node: ir.Node, weights: Weights) -> Lowered | None:
    source = weights.source("rows")

    def record(
        tape: Tape, x: View, y: View, columns: int, scale: View, bias: View | None, epsilon: float
    ) -> None:
        arguments = x, y, scale, bias, columns, float(epsilon)
        tape.launch(source, "layer_norm", (x.size // columns,), _threads(columns), *arguments)

    return rows.layer_norm(node, record)


@lowers(*rows.REDUCTIONS)
def reduction(node: ir.Node, weights: Weights) -> Lowered:
    source = weights.source("rows")

    def record(tape: Tape, x: View, y: View, inner: int, is_maximum: bool, divisor: int) -> None:
        count, width = x.size // y.size, min(WARP, 1 << (inner - 1).bit_length())
        blocks = y.size // inner * -(-inner // width)
        arguments = x, y, count, inner, width, int(is_maximum), float(divisor)
        tape.launch(source, "reduce", (blocks,), _threads(count * width), *arguments)

    return rows.reduction(node, record)


@lowers("Gather", any_type=True)
def gather(node: ir.Node, weights: Weights) -> Lowered:
    size, index = (value.dtype.numpy().itemsize for value in inputs(node))
    sources = {
        n: weights.source("gather", ITEM=ITEMS.get(n, "float4"), INDEX=ITEMS[index])
        for n in (size, 16)
    }

    def record(
        tape: Tape, x: View, indices: View, y: View, outer: int, choices: int, row: int
    ) -> None:
        unit = 16 if math.gcd(row, x.address) % 16 == 0 else size
        count = outer * indices.size * row // unit
        arguments = x, indices, y, choices, indices.size, row // unit, count, STATUS
        tape.for_each(count, sources[unit], "gather", *arguments)

    return rows.gather(node, record)


@lowers("LevelRange")
def level_range(node: ir.Node, weights: Weights) -> Lowered:
    source = weights.source("rows")

    def plan(tape: Tape, x: View) -> list[View]:
        blocks = _threads(-(-x.size // 1024))
        x, extremes, results = (
            tape.dense(x, x.order),
            tape.new((2, blocks)),
            [tape.new(()), tape.new(())],
        )
        tape.launch(source, "extremes", (blocks,), 256, x, extremes, x.size)
        tape.launch(source, "level_range", (1,), blocks, extremes, *results)
        return results

    return Lowered(plan, node.inputs)
