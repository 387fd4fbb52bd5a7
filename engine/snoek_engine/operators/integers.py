"""The operators that rewrites make of quantised graphs.

Scales and zero points are float scalars. A level is a quantised number less its zero point.
"""

from typing import Any, NamedTuple

import numpy as np
import onnx_ir as ir

from snoek_engine.operators.fused import Activation
from snoek_engine.operators.pooling import max_pool
from snoek_engine.operators.quantization import (
    conv_integer,
    dequantize_linear,
    matmul_integer,
    quantize_linear,
)
from snoek_engine.operators.registry import FUSED, Array, operator


class Rounding(NamedTuple):
    to: ir.DataType
    zero: int


@operator("Encode", domain=FUSED)
def encode(x: Array, scale: Array, zero: Array, /, *, to: ir.DataType) -> Array:
    return quantize_linear(x, scale, zero.astype(to.numpy()))


@operator("Decode", domain=FUSED)
def decode(x: Array, scale: Array, zero: Array, /) -> Array:
    return dequantize_linear(x, scale, zero)


@operator("IntegerAdd", domain=FUSED)
def integer_add(a: Array, b: Array, /, *terms: Array, to: ir.DataType) -> Array:
    """`terms` are a scale and a zero point for each operand, and then for the result."""
    return encode(np.asarray(decode(a, *terms[:2]) + decode(b, *terms[2:4])), *terms[4:], to=to)


@operator("IntegerMaxPool", domain=FUSED)
def integer_max_pool(x: Array, /, **geometry: Any) -> Array:
    return max_pool(x, **geometry)[0]


@operator("IntegerLayer", domain=FUSED)
def integer_layer(
    x: Array,
    w: Array,
    b: Array,
    residual: Array | None,
    zero: Array,
    scales: Array,
    factor: Array | None,
    /,
    *,
    activation: Activation | None = None,
    rounding: Rounding | None = None,
    **geometry: Any,
) -> Array:
    """A dense layer, or with Conv's attributes a convolution, that sums bytes exactly.

    `w` is constant levels, and `b` and `scales` are constants for each column or filter.
    """
    sums = conv_integer(x, w, zero, **geometry) if w.ndim > 2 else matmul_integer(x, w, zero)
    channels = -1, *[1] * (w.ndim - 2)
    scales = scales if factor is None else scales * factor
    y = sums.astype(np.float32) * scales.reshape(channels) + b.reshape(channels)
    y = y if residual is None else y + residual
    y = y if activation is None else activation(y)
    if rounding is None:
        return y
    return encode(y, np.ones((), np.float32), np.array(rounding.zero), to=rounding.to)
