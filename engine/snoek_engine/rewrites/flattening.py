"""Lets a dense layer read the images of a convolution as they lie, with their channels last."""

import math

import onnx_ir as ir

from snoek_engine.operators import FUSED, attributes
from snoek_engine.rewrites.editing import (
    ACTIVATIONS,
    inputs,
    insert,
    made_by,
    new_constant,
    sizes_of,
)


def flatten_channels_last(node: ir.Node) -> ir.Value | None:
    """Dense(Flatten(images)), with the rows of its weights in that order instead."""
    flattening = made_by(node.inputs[0], "Flatten", "Reshape") if node.op_type == "Dense" else None
    if flattening is None:
        return None
    (flat, weights, *rest), images = inputs(node), inputs(flattening)[0]
    given, made, matrix = sizes_of(images), sizes_of(flat), weights.const_value.numpy()
    if not given or len(given) < 3 or made != [given[0], len(matrix)] or not _is_convolved(images):
        return None
    image = given[1:]
    if not all(isinstance(size, int) for size in image) or math.prod(image) != len(matrix):
        return None
    order = (*range(1, len(image)), 0)
    turned = insert(node, "Transpose", [images], perm=(0, *(axis + 1 for axis in order)))
    rows = matrix.reshape(*image, -1).transpose(*order, -1).reshape(matrix.shape)
    operands = [insert(node, "Flatten", [turned]), new_constant(rows), *rest]
    return insert(node, "Dense", operands, FUSED, **attributes(node))


def _is_convolved(images: ir.Value) -> bool:
    while activation := made_by(images, *ACTIVATIONS):
        images = inputs(activation)[0]
    return made_by(images, "FusedConv", "MaxPool", "AveragePool") is not None
