"""Remembers that folded weights were integers, so that a backend can multiply them as such."""

import numpy as np
import onnx_ir as ir

from snoek_engine.operators import Array, attributes
from snoek_engine.operators.arguments import along
from snoek_engine.program import constant

_STEPS = "steps"


def note_steps(node: ir.Node, weights: ir.Value) -> None:
    """`weights` is what this DequantizeLinear node gave."""
    steps, array, given = constant(node.inputs[1]), constant(weights), attributes(node)
    assert steps is not None
    assert array is not None
    if steps.size == 1:
        weights.meta[_STEPS] = steps.reshape(())
    elif not given["block_size"]:
        weights.meta[_STEPS] = along(steps, given["axis"] % array.ndim, array.ndim)


def as_levels(weights: ir.Value, axis: int) -> tuple[Array, Array] | None:
    """Levels that span no more than a byte, and a step for each position on the axis."""
    array, steps = constant(weights), weights.meta.get(_STEPS)
    if array is None or steps is None or array.size == 0 or array.dtype != np.float32:
        return None
    if steps.ndim and steps.shape[axis] != steps.size:
        return None
    levels = np.rint(array / steps)
    others = tuple(other for other in range(array.ndim) if other != axis)
    small = np.abs(levels).max() <= 255 and np.ptp(levels, others).max() <= 255
    if not small or not np.array_equal(levels * steps, array):
        return None
    return levels.astype(np.int16), np.broadcast_to(steps.ravel(), array.shape[axis])
