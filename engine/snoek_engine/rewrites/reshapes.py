"""Removes the reshapes that exporters put around transposes and products.

Each rule returns the value that replaces the node, or None.
"""

from collections.abc import Sequence
from typing import Any

import onnx_ir as ir

from snoek_engine.operators import FUSED, attributes
from snoek_engine.rewrites.editing import inputs, insert, made_by, only_for, order_of, sizes_of

Axes = list[list[int]]  # for each axis of a value, the axes of the result that it holds


def join_transposes(node: ir.Node) -> ir.Value | None:
    """Reshapes and transposes that in the end only reorder some value's axes."""
    value, found = node.outputs[0], None
    if (sizes := sizes_of(value)) is None:
        return None
    axes: Axes | None = [[axis] for axis in range(len(sizes))]
    while axes and (step := made_by(value, "Reshape", "Transpose")):
        if (before := sizes_of(value := inputs(step)[0])) is None:
            break
        if step.op_type == "Reshape":
            axes = _regrouped(axes, sizes, before)
        else:
            axes = [group for _, group in sorted(zip(order_of(step), axes, strict=True))]
        is_new = step is not node or node.op_type == "Reshape"
        if axes and is_new and all(len(group) == 1 for group in axes):
            found = value, tuple(axes.index([axis]) for axis in range(len(sizes)))
    return found and insert(node, "Transpose", [found[0]], perm=found[1])


def _regrouped(axes: Axes, sizes: Sequence[Any], wanted: Sequence[Any]) -> Axes | None:
    """The same axes in the same order, joined so as to have the wanted sizes."""
    waiting, groups = [axis for group in axes for axis in group], []
    for size in wanted:
        group, product = list[int](), 1
        while waiting and (not group or product != size):
            group.append(waiting.pop(0))
            product *= sizes[group[-1]]
        if not group or product != size:
            return None
        groups.append(group)
    return None if waiting else groups


def unflatten_layer(node: ir.Node) -> ir.Value | None:
    """A dense layer whose rows are flattened before it, and given their axes back after it."""
    layer = made_by(node.inputs[0], "Dense") if node.op_type == "Reshape" else None
    if layer is None or layer.inputs[3] is not None or not only_for(layer.outputs[0], node):
        return None
    flat, weights, bias, _ = inputs(layer)
    if (flattening := made_by(flat, "Flatten", "Reshape")) is None:
        return None
    x, (depth, columns) = inputs(flattening)[0], weights.const_value.shape
    given, made, rows = sizes_of(x), sizes_of(node.outputs[0]), sizes_of(flat)
    if not given or not rows or {given[-1], rows[-1]} != {depth} or made != [*given[:-1], columns]:
        return None
    return insert(node, "Dense", [x, weights, bias, None], FUSED, **attributes(layer))
