"""Softmax, layer norm and reductions."""

import math
from collections.abc import Sequence

import onnx_ir as ir

from snoek_engine.backends.cpu import calls
from snoek_engine.backends.cpu.calls import Arithmetic
from snoek_engine.backends.cpu.lowering.elementwise import BLOCK
from snoek_engine.backends.cpu.lowering.registry import lowers
from snoek_engine.backends.cpu.memory import Weights
from snoek_engine.backends.cpu.tape import Tape
from snoek_engine.backends.cpu.target import STRIP
from snoek_engine.backends.planned.arena import rounded_up
from snoek_engine.backends.planned.lowering import Lowered
from snoek_engine.backends.planned.movement import reshaped
from snoek_engine.backends.planned.views import Shape, View
from snoek_engine.operators import Array, attributes
from snoek_engine.operators.arguments import checked_axis
from snoek_engine.operators.reductions import reduced_axes
from snoek_engine.rewrites.editing import inputs, rank


def _rows(source: View, target: View, columns: int) -> tuple[calls.Rows, int]:
    """The rows of the target, and how many chunks they make."""
    rows = target.size // columns
    block = max(1, BLOCK // (source.size // rows))
    return calls.Rows(source.address, target.address, rows, columns, block), -(-rows // block)


def _last(x: View, axes: Sequence[int]) -> Shape:
    """The view's own order, but with these axes innermost."""
    return (*(axis for axis in x.order if axis not in axes), *axes)


@lowers("Softmax")
def softmax(node: ir.Node, weights: Weights) -> Lowered:
    given, flattens = attributes(node)["axis"], node.version is not None and node.version < 13

    def plan(tape: Tape, x: View) -> View:
        axis = checked_axis(given, x.ndim)
        axes = range(axis, x.ndim if flattens else axis + 1)
        order, columns = _last(x, axes), math.prod(x.shape[a] for a in axes)
        source, target = tape.dense(x, order), tape.new(x.shape, order)
        rows, chunks = _rows(source, target, columns)
        tape.add(calls.Softmax(rows), chunks, work=32 * x.size, scratch=rounded_up(columns, STRIP))
        return target

    return Lowered(plan, node.inputs)


@lowers("LayerNormalization")
def layer_norm(node: ir.Node, weights: Weights) -> Lowered | None:
    given = attributes(node)

    def plan(tape: Tape, x: View, scale: View, bias: View | None = None) -> View:
        axis = checked_axis(given["axis"], x.ndim)
        row = (*[1] * axis, *x.shape[axis:])
        factors, shifts = (tape.dense(v.broadcast(row)).address if v else 0 for v in (scale, bias))
        source, target = tape.dense(x), tape.new(x.shape)
        rows, chunks = _rows(source, target, math.prod(row))
        tape.add(calls.LayerNorm(rows, factors, shifts, given["epsilon"]), chunks, work=8 * x.size)
        return target

    # The kernel has one scale and bias for all rows.
    normalized = (
        -given["axis"] if given["axis"] < 0 else (rank(inputs(node)[0]) or 0) - given["axis"]
    )
    for value in filter(None, node.inputs[1:]):
        if value.shape is None or any(size != 1 for size in value.shape[: -max(normalized, 1)]):
            return None
    return Lowered(plan, node.inputs) if len(node.outputs) == 1 else None


@lowers("GlobalAveragePool", "GlobalMaxPool", "ReduceMax", "ReduceMean", "ReduceSum")
def reduction(node: ir.Node, weights: Weights) -> Lowered:
    given, name = attributes(node), node.op_type
    arithmetic = Arithmetic.MAXIMUM if "Max" in name else Arithmetic.ADD
    averages = name in ("GlobalAveragePool", "ReduceMean")

    def plan(tape: Tape, x: View, chosen: Array | None = None) -> View:
        if name.startswith("Reduce"):
            axes = reduced_axes(x.ndim, given.get("axes", chosen), given["noop_with_empty_axes"])
        elif not (axes := tuple(range(2, x.ndim))):
            raise ValueError("a pool needs spatial axes")
        if not axes:
            return x
        # The kernel sums a run of neighbouring axes, wherever that lies in memory.
        order = x.order
        places = sorted(map(order.index, axes))
        if places[-1] - places[0] >= len(axes):
            order, places = _last(x, axes), [x.ndim - 1]
        kept = tuple(1 if axis in axes else size for axis, size in enumerate(x.shape))
        source, target = tape.dense(x, order), tape.new(kept, order)
        rows, chunks = _rows(source, target, math.prod(x.shape[a] for a in order[places[-1] + 1 :]))
        count = x.size // target.size
        tape.add(calls.Reduce(arithmetic, rows, count, 1 / count if averages else 1), chunks)
        if given.get("keepdims", 1):
            return target
        return reshaped(tape, target, tuple(s for axis, s in enumerate(kept) if axis not in axes))

    return Lowered(plan, node.inputs[:1], node.inputs[1:])
