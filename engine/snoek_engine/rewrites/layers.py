"""Makes layers of products with constant weights, and folds into them what comes after.

Each rule returns the value that replaces the node, or None.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
import onnx_ir as ir

from snoek_engine.operators import FUSED, Array, attributes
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
)


def start_layer(node: ir.Node) -> ir.Value | None:
    if node.op_type not in ("MatMul", "Conv"):
        return None
    x, w, b = inputs(node, 3)
    weights = constant(w)
    if weights is None or weights.size == 0:
        return None
    if node.op_type == "MatMul":
        return insert(node, "Dense", [x, w, None, None], FUSED) if weights.ndim == 2 else None
    bias = constant(b)
    if weights.ndim < 3 or (b is not None and (bias is None or bias.shape != weights.shape[:1])):
        return None
    return insert(node, "FusedConv", [x, w, b, None], FUSED, **attributes(node))


def open_layer(
    value: ir.Value, reader: ir.Node, kinds: tuple[str, ...] = ("Dense", "FusedConv")
) -> ir.Node | None:
    """The layer that makes this value for the reader alone, if it has no activation yet."""
    layer = made_by(value, *kinds)
    if layer is None or layer.graph is not reader.graph or not only_for(value, reader):
        return None
    return layer if attributes(layer)["activation"] is None else None


def remake(node: ir.Node, old: ir.Node, operands: list[Any], **changed: Any) -> ir.Value:
    """The old node with other operands, in the place of `node`, where all of them exist."""
    result = insert(node, old.op_type, operands, old.domain, **attributes(old) | changed)
    made = result.producer()
    assert made is not None
    made.name = old.name
    return result


def affine_steps(node: ir.Node) -> Iterator[tuple[ir.Value, Array, bool]]:
    """The node as x * constant (True) or x + constant (False)."""
    if node.op_type in ("Add", "Sub", "Mul", "Div"):
        for x, other in both_orders(node):
            array = constant(other)
            if array is None or (node.op_type in ("Sub", "Div") and x is not node.inputs[0]):
                continue
            inverse = {"Sub": np.negative, "Div": np.reciprocal}.get(node.op_type, np.positive)
            if np.isfinite(array := inverse(array)).all():
                yield x, array, node.op_type in ("Mul", "Div")


def fold_affine(node: ir.Node) -> ir.Value | None:
    """Fold a scale or a shift for each channel into the weights and the bias."""
    for y, array, scales in affine_steps(node):
        layer = open_layer(y, node)
        if layer is None or layer.inputs[3] is not None:
            continue
        x, w, b, _ = inputs(layer)
        weights, bias, dense = w.const_value.numpy(), constant(b), layer.op_type == "Dense"
        channels = (weights.shape[1],) if dense else (len(weights), *[1] * (weights.ndim - 2))
        most_axes = (rank(y) or 1) if dense else weights.ndim
        if array.ndim > most_axes or not fits(array.shape, channels):
            continue
        vector = np.broadcast_to(array.ravel(), channels[:1])
        if not scales:
            b = new_constant(vector if bias is None else bias + vector)
        else:
            scaled = weights * (vector if dense else vector.reshape(*channels, 1))
            if not np.isfinite(scaled).all():
                continue
            w, b = new_constant(scaled), None if bias is None else new_constant(bias * vector)
        return remake(node, layer, [x, w, b, None])
    return None


def fold_into_norm(node: ir.Node) -> ir.Value | None:
    """Fold a scale or a shift into the norm before it."""
    for y, array, scales in affine_steps(node):
        norm = made_by(y, "LayerNormalization", "RMSNormalization")
        if norm is None or len(norm.outputs) > 1 or not only_for(y, node) or y.shape is None:
            continue
        if norm.op_type == "RMSNormalization" and not scales:
            continue
        x, scale, bias = inputs(norm, 3)
        if any(value is not None and value.const_value is None for value in (scale, bias)):
            continue
        if array.ndim > len(y.shape) or not fits(array.shape, y.shape[attributes(norm)["axis"] :]):
            continue
        shift = 0 if bias is None else bias.const_value.numpy()
        if scales:
            scale = new_constant(scale.const_value.numpy() * array)
        if bias is not None or not scales:
            bias = new_constant(shift * array if scales else shift + array)
        return remake(node, norm, [x, scale, bias][: len(norm.inputs) + (bias is not None)])
    return None


def fits(shape: tuple[int, ...], trailing: Any) -> bool:
    """Whether a constant varies only along these last axes, and stretches none of them."""
    padded = [*[1] * len(shape), *trailing]
    return all(size in (1, axis) for size, axis in zip(shape[::-1], padded[::-1], strict=False))


def fold_residual(node: ir.Node) -> ir.Value | None:
    for y, residual in both_orders(node if node.op_type == "Add" else None):
        layer = open_layer(y, node)
        if layer is not None and layer.inputs[3] is None:
            return remake(node, layer, [*layer.inputs[:3], residual])
    return None


def fold_activation(node: ir.Node) -> ir.Value | None:
    activation = as_activation(node)
    layer = activation and open_layer(inputs(node)[0], node)
    return remake(node, layer, inputs(layer), activation=activation) if layer else None
