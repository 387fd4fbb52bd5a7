"""Folds into integer layers what comes after them, and keeps bytes as bytes between layers.

Each rule returns the value that replaces the node, or None.
"""

from collections import defaultdict

import numpy as np
import onnx_ir as ir

from snoek_engine.operators import FUSED, Array, attributes
from snoek_engine.operators.fused import Activation
from snoek_engine.operators.integers import Rounding
from snoek_engine.program import constant
from snoek_engine.rewrites.editing import (
    as_activation,
    both_orders,
    inputs,
    insert,
    made_by,
    new_constant,
    only_for,
    rank,
    substitute,
)
from snoek_engine.rewrites.layers import affine_steps, fits, open_layer, remake
from snoek_engine.rewrites.quantized import LIMITS, new_levels
from snoek_engine.rewrites.siblings import split_among

LAYER = ("IntegerLayer",)


@np.errstate(all="ignore")
def fuse_integer_layers(graph: ir.Graph) -> None:
    if not any(node.op_type in ("Encode", *LAYER) for node in graph.all_nodes()):
        return
    rules = _affine, _varying_scale, _residual, _activation, _rounding, _addition, _pool
    for node in list(graph.all_nodes()):
        if node.graph and (result := next(filter(None, (rule(node) for rule in rules)), None)):
            substitute(node, result)
    _merge_siblings(graph)


def _plain(y: ir.Value, reader: ir.Node) -> ir.Node | None:
    """The layer that makes this value, if it ends with its bias."""
    layer = open_layer(y, reader, LAYER)
    return layer if layer and not layer.inputs[3] and y.dtype not in LIMITS else None


def _for_channels(layer: ir.Node, array: Array) -> Array | None:
    """A constant that is broadcast over the layer's result, if it varies only with the channel."""
    _, w, b, *_ = inputs(layer)
    channels = b.const_value.size, *[1] * (len(w.shape) - 2)
    most_axes = len(w.shape) if len(w.shape) > 2 else rank(layer.outputs[0]) or 1
    return array.ravel() if array.ndim <= most_axes and fits(array.shape, channels) else None


def _scaled(layer: ir.Node, vector: Array) -> list[ir.Value | None] | None:
    """The operands that give the layer's result times the vector."""
    x, w, b, residual, zero, scales, factor = inputs(layer)
    bias, steps = (value.const_value.numpy() * vector for value in (b, scales))
    finite = np.isfinite(bias).all() and np.isfinite(steps).all()
    return (
        [x, w, new_constant(bias), residual, zero, new_constant(steps), factor] if finite else None
    )


def _affine(node: ir.Node) -> ir.Value | None:
    for y, array, scales in affine_steps(node):
        if not (layer := _plain(y, node)) or (vector := _for_channels(layer, array)) is None:
            continue
        x, w, b, *rest = inputs(layer)
        shifted = [x, w, new_constant(b.const_value.numpy() + vector), *rest]
        if operands := _scaled(layer, vector) if scales else shifted:
            return remake(node, layer, operands)
    return None


def _varying_scale(node: ir.Node) -> ir.Value | None:
    """The scale that DynamicQuantizeLinear chose, times that of the weights."""
    for y, scale in both_orders(node if node.op_type == "Mul" else None):
        layer = _plain(y, node)
        if not layer or layer.inputs[6] or inputs(layer)[2].const_value.numpy().any():
            continue
        for factor, steps in [(scale, new_constant(1)), *both_orders(made_by(scale, "Mul"))]:
            array = constant(steps) if made_by(factor, "LevelRange") else None
            vector = None if array is None else _for_channels(layer, array)
            if vector is not None and (operands := _scaled(layer, vector)):
                return remake(node, layer, [*operands[:6], factor])
    return None


def _residual(node: ir.Node) -> ir.Value | None:
    for y, residual in both_orders(node if node.op_type == "Add" else None):
        if layer := _plain(y, node):
            return remake(node, layer, [*layer.inputs[:3], residual, *layer.inputs[4:]])
    return None


def _activation(node: ir.Node) -> ir.Value | None:
    activation = as_activation(node) if node.outputs[0].dtype == ir.DataType.FLOAT else None
    layer = activation and open_layer(inputs(node)[0], node, LAYER)
    return remake(node, layer, inputs(layer), activation=activation) if layer else None


def _terms(node: ir.Node | None) -> tuple[float, int] | None:
    """The constant, positive scale of an Encode or a Decode, and its zero point."""
    scale, zero = map(constant, node.inputs[1:]) if node else (None, None)
    if scale is None or zero is None or not 0 < scale < np.inf:
        return None
    return float(scale), int(zero)


def _encoded(node: ir.Node, *op_types: str) -> ir.Node | None:
    """What makes the input of an Encode, and nothing else."""
    maker = made_by(node.inputs[0], *op_types) if node.op_type == "Encode" else None
    mine = maker and maker.graph is node.graph and only_for(maker.outputs[0], node)
    return maker if mine else None


def _rounding(node: ir.Node) -> ir.Value | None:
    layer = _encoded(node, *LAYER)
    if not layer or not (terms := _terms(node)) or layer.inputs[3] or layer.inputs[6]:
        return None
    (scale, zero), to = terms, attributes(node)["to"]
    name, given = attributes(layer)["activation"] or Activation("Clip", {})
    operands = _scaled(layer, np.ones(1, np.float32) / scale)
    if name not in ("Clip", "Relu") or not operands:
        return None
    ends = given.get("min", 0 if name == "Relu" else -np.inf), given.get("max", np.inf)
    low, high = np.clip(np.array(ends, np.float32) / scale, *np.subtract(LIMITS[to], zero))
    clip = Activation("Clip", {"min": float(low), "max": float(high)})
    return remake(node, layer, operands, activation=clip, rounding=Rounding(to, zero))


def _addition(node: ir.Node) -> ir.Value | None:
    add = _encoded(node, "Add")
    a, b = (made_by(x, "Decode") for x in add.inputs) if add else (None, None)
    if not a or not b:
        return None
    operands = a.inputs[0], b.inputs[0], *a.inputs[1:], *b.inputs[1:], *node.inputs[1:]
    return insert(node, "IntegerAdd", operands, FUSED, **attributes(node))


def _pool(node: ir.Node) -> ir.Value | None:
    pool = _encoded(node, "MaxPool")
    source = pool and made_by(pool.inputs[0], "Decode")
    if not pool or not source or len(pool.outputs) > 1:
        return None
    x, terms, given = inputs(source)[0], _terms(node), attributes(pool)
    if not terms or terms != _terms(source) or x.dtype != attributes(node)["to"]:
        return None
    covered = len(given["kernel_shape"]) <= 2 and 2**-100 < terms[0] < 2**100
    return insert(node, "IntegerMaxPool", [x], FUSED, **given) if covered else None


def _merge_siblings(graph: ir.Graph) -> None:
    families: defaultdict[object, list[ir.Node]] = defaultdict(list)
    for node in graph.all_nodes():
        if node.op_type not in LAYER or attributes(node)["activation"]:
            continue
        x, w, _, residual, zero, _, factor = inputs(node)
        if len(w.shape) == 2 and not residual:
            number = zero if zero.const_value is None else zero.const_value.numpy().item()
            families[node.graph, x, w.shape[0], number, factor].append(node)
    for layers in families.values():
        if len(layers) > 1:
            w, b, scales = ([inputs(n)[i].const_value.numpy() for n in layers] for i in (1, 2, 5))
            x, _, _, _, zero, _, factor = inputs(layers[0])
            joined = new_levels(np.hstack(w)), new_constant(np.hstack(b))
            operands = x, *joined, None, zero, new_constant(np.hstack(scales)), factor
            split_among(layers, insert(layers[0], *LAYER, operands, FUSED))
