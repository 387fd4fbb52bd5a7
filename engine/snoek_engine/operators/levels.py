"""Quantisation that stays in float32. A level is a quantised number less its zero point."""

import numpy as np

from snoek_engine.operators.quantization import dynamic_quantize_linear
from snoek_engine.operators.registry import FUSED, Array, namespace, operator


@operator("Levels", domain=FUSED)
def levels(x: Array, scale: Array, zero: Array, /, *, low: float, high: float) -> Array:
    """QuantizeLinear, for a type from `low` to `high`. `scale` and `zero` are scalars."""
    xp = namespace(x)
    numbers = xp.clip(xp.rint(x / scale) + zero, low, high)
    return xp.asarray(xp.where(xp.isnan(numbers), 0, numbers) - zero)


@operator("LevelRange", domain=FUSED)
def level_range(x: Array, /) -> tuple[Array, Array]:
    """The scale and the zero point that DynamicQuantizeLinear would choose."""
    _, scale, zero = dynamic_quantize_linear(x)
    return scale, zero.astype(np.float32)
