"""Tensors made from sizes. Constant is not here: it becomes an initializer at load."""

import math

import numpy as np
import onnx_ir as ir

from snoek_engine.operators.arguments import integers, like, scalar, widened
from snoek_engine.operators.registry import Array, namespace, operator


def _fill_type(node: ir.Node) -> list[ir.DataType]:
    value = node.attributes.get_tensor("value")
    return [ir.DataType.FLOAT if value is None else value.dtype]


@operator("ConstantOfShape", types=_fill_type)
def constant_of_shape(shape: Array, /, *, value: Array | None = None) -> Array:
    fill = np.zeros(1, np.float32) if value is None else value
    return namespace(shape).full(integers(shape), scalar(fill, "value"), fill.dtype)


def range_length(start: Array, limit: Array, delta: Array) -> int:
    first, last, step = scalar(start, "start"), scalar(limit, "limit"), scalar(delta, "delta")
    if step == 0 or not math.isfinite((last - first) / step):
        raise ValueError(f"a range must be finite, got {first} to {last} in steps of {step}")
    exact = isinstance(step, int)
    count: int = -((first - last) // step) if exact else math.ceil((last - first) / step)
    return max(count, 0)


@operator("Range")
def range_of(start: Array, limit: Array, delta: Array, /, *, stash_type: int = 1) -> Array:
    steps = namespace(start).arange(range_length(start, limit, delta), dtype=widened(start).dtype)
    return like(scalar(start, "start") + steps * scalar(delta, "delta"), start)


@operator("EyeLike")
def eye_like(x: Array, /, *, dtype: int | None = None, k: int = 0) -> Array:
    if x.ndim != 2:
        raise ValueError(f"the input must be a matrix, got shape {list(x.shape)}")
    return namespace(x).eye(*x.shape, k, x.dtype if dtype is None else ir.DataType(dtype).numpy())
