"""Checks and lays out the operands of row-wise operators. `record` adds a backend's kernel."""

import math
from collections.abc import Callable, Sequence

import numpy as np
import onnx_ir as ir

from snoek_engine.backends.planned.arena import Arena
from snoek_engine.backends.planned.lowering import Lowered
from snoek_engine.backends.planned.movement import reshaped
from snoek_engine.backends.planned.views import Shape, View
from snoek_engine.operators import Array, attributes
from snoek_engine.operators.arguments import checked_axis
from snoek_engine.operators.reductions import reduced_axes
from snoek_engine.rewrites.editing import inputs, rank

REDUCTIONS = "GlobalAveragePool", "GlobalMaxPool", "ReduceMax", "ReduceMean", "ReduceSum"

Record = Callable[..., None]


def _last(x: View, axes: Sequence[int]) -> Shape:
    """The view's own order, but with these axes innermost."""
    return (*(axis for axis in x.order if axis not in axes), *axes)


def softmax(node: ir.Node, record: Record) -> Lowered:
    """record(tape, source, target, columns)"""
    given, flattens = attributes(node)["axis"], node.version is not None and node.version < 13

    def plan(tape: Arena, x: View) -> View:
        axis = checked_axis(given, x.ndim)
        axes = range(axis, x.ndim if flattens else axis + 1)
        order = _last(x, axes)
        source, target = tape.dense(x, order), tape.new(x.shape, order)
        record(tape, source, target, math.prod(x.shape[a] for a in axes))
        return target

    return Lowered(plan, node.inputs)


def layer_norm(node: ir.Node, record: Record) -> Lowered | None:
    """record(tape, source, target, columns, scale, bias or None, epsilon)"""
    given = attributes(node)

    def plan(tape: Arena, x: View, scale: View, bias: View | None = None) -> View:
        axis = checked_axis(given["axis"], x.ndim)
        row = x.shape[axis:]
        factors, shifts = (
            v and tape.dense(v if v.shape == row else v.broadcast((*[1] * axis, *row)))
            for v in (scale, bias)
        )
        source, target = tape.dense(x), tape.new(x.shape)
        record(tape, source, target, math.prod(row), factors, shifts, given["epsilon"])
        return target

    # Kernels have one scale and bias for all rows.
    normalized = (
        -given["axis"] if given["axis"] < 0 else (rank(inputs(node)[0]) or 0) - given["axis"]
    )
    for value in filter(None, node.inputs[1:]):
        if value.shape is None or any(size != 1 for size in value.shape[: -max(normalized, 1)]):
            return None
    return Lowered(plan, node.inputs) if len(node.outputs) == 1 else None


def reduction(node: ir.Node, record: Record) -> Lowered:
    """record(tape, source, target, inner, is_maximum, divisor), over [outer][reduced][inner]"""
    given, name = attributes(node), node.op_type
    averages = name in ("GlobalAveragePool", "ReduceMean")

    def plan(tape: Arena, x: View, chosen: Array | None = None) -> View:
        if name.startswith("Reduce"):
            axes = reduced_axes(x.ndim, given.get("axes", chosen), given["noop_with_empty_axes"])
        elif not (axes := tuple(range(2, x.ndim))):
            raise ValueError("a pool needs spatial axes")
        if not axes:
            return x
        # Kernels sum a run of neighbouring axes, wherever that lies in memory.
        order = x.order
        places = sorted(map(order.index, axes))
        if places[-1] - places[0] >= len(axes):
            order, places = _last(x, axes), [x.ndim - 1]
        kept = tuple(1 if axis in axes else size for axis, size in enumerate(x.shape))
        source, target = tape.dense(x, order), tape.new(kept, order)
        inner = math.prod(x.shape[a] for a in order[places[-1] + 1 :])
        record(tape, source, target, inner, "Max" in name, x.size // target.size if averages else 1)
        if given.get("keepdims", 1):
            return target
        return reshaped(tape, target, tuple(s for axis, s in enumerate(kept) if axis not in axes))

    return Lowered(plan, node.inputs[:1], node.inputs[1:])


def gather(node: ir.Node, record: Record) -> Lowered:
    """record(tape, source, indices, target, outer, choices, bytes of a row). It checks indices."""
    given = attributes(node)["axis"]

    def plan(tape: Arena, x: View, indices: View) -> View:
        axis = checked_axis(given, x.ndim)
        if indices.dtype not in (np.int64, np.int32):
            raise ValueError("indices must be int32 or int64")
        if node.op_type == "Pick" and indices.shape == x.shape[axis : axis + 1]:
            return x  # rising, so they are all the tokens
        order = x.order if indices.ndim == 1 else None  # a list keeps the axes where they lie
        laid, place = (x, axis) if order is None else (x.transpose(order), order.index(axis))
        outer, row = math.prod(laid.shape[:place]), math.prod(laid.shape[place + 1 :])
        x, indices = tape.dense(x, order), tape.dense(indices)
        target = tape.new((*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :]), order, x.dtype)
        record(tape, x, indices, target, outer, x.shape[axis], row * x.dtype.itemsize)
        return target

    return Lowered(plan, node.inputs)
