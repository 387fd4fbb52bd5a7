"""Finds the parts of a convolutional network that a batch should pass through image by image.

A whole batch of large images leaves the cache between layers, and needs an arena to match.
Layers with few pixels are left out: they want many images, to share the cost of their weights.
"""

import math
from collections.abc import Sequence

import onnx_ir as ir

from snoek_engine.program import constant
from snoek_engine.rewrites.editing import ACTIVATIONS

LAYERS = "FusedConv", "ConvChain"
# On operands of four axes, these keep the images of a batch apart.
IMAGE_WISE = {*LAYERS, "MaxPool", "AveragePool", "Add", "Sub", "Mul", "Div", *ACTIVATIONS}
LEAST_VALUES = 32 * 1024  # in each image that enters a stretch
LEAST_PIXELS = 400
LEAST_NODES = 4  # fewer would not repay copying each image in and out


def find_stretches(nodes: Sequence[ir.Node]) -> dict[int, int]:
    """From the start of each stretch to its end. Only its first node's first input enters it."""
    stretches, start = {}, 0
    while start < len(nodes):
        entry, end = nodes[start].inputs[0], start
        inside = {entry}
        if _count(entry, 1) >= LEAST_VALUES:
            while end < len(nodes) and _continues(nodes[end], inside):
                inside.update(nodes[end].outputs)
                end += 1
        if end - start >= LEAST_NODES:
            stretches[start] = end
        start = max(end, start + 1)
    return stretches


def _count(value: ir.Value | None, first_axis: int) -> int:
    """The size of a batch of images from one axis on, or 0 if that is not what the value is."""
    if (
        value is None
        or value.const_value is not None
        or value.shape is None
        or len(value.shape) != 4
    ):
        return 0
    return math.prod(size if isinstance(size, int) else 0 for size in value.shape[first_axis:])


def _continues(node: ir.Node, inside: set[ir.Value | None]) -> bool:
    if node.op_type not in IMAGE_WISE or _count(node.outputs[0], 2) < LEAST_PIXELS:
        return False
    operands = [node.inputs[0], node.inputs[3]] if node.op_type in LAYERS else node.inputs
    for value in operands:
        array = constant(value)
        same_for_all = array is not None and math.prod(array.shape[:-3]) == 1
        if not (value is None or value in inside or same_for_all):
            return False
    return True
