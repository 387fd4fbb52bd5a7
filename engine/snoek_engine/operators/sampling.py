"""Random numbers from a counter, so that each depends only on a key, a stream and its position.

Loading rewrites the standard's random operators into these two. Kernels use the same constants.
"""

import math
from typing import Any

import numpy as np
import onnx_ir as ir

from snoek_engine.operators.arguments import integers
from snoek_engine.operators.registry import FUSED, Array, namespace, operator

# SplitMix64: a counter that advances by GOLDEN_GAMMA, and a mix of its bits.
GOLDEN_GAMMA = 0x9E3779B97F4A7C15
MIX_FIRST, MIX_SECOND = 0xBF58476D1CE4E5B9, 0x94D049BB133111EB
MASK = 2**64 - 1


def mix(z: Any) -> Any:
    """Scramble a Python integer below 2**64, or an array of uint64."""
    z = (z ^ z >> 30) * MIX_FIRST & MASK
    z = (z ^ z >> 27) * MIX_SECOND & MASK
    return z ^ z >> 31


def random_bits(key: Array, stream: int, shape: list[int]) -> Array:
    """64 random bits for each element, by its row-major index within its own request.

    The elements fall into equal parts, and `key` has a row for each: the key of the part's request,
    and the part's number within that request. A request that runs alone is one part.
    """
    if min(shape, default=0) < 0:
        raise ValueError(f"sizes must not be negative, got {shape}")
    size, words = part_size(key.shape, math.prod(shape)), key.astype(np.uint64)
    counts = words[:, 1:] * size + namespace(key).arange(1, size + 1, dtype=np.uint64)
    bits: Array = mix(counts * GOLDEN_GAMMA + mix(mix(words[:, :1]) ^ stream))
    return bits.reshape(shape)


def part_size(key_shape: tuple[int, ...], count: int) -> int:
    if key_shape[1:] != (2,) or not key_shape[0] or count % key_shape[0]:
        raise ValueError(f"a key of shape {list(key_shape)} does not divide {count} values")
    return count // key_shape[0]


@operator("Noise", domain=FUSED)
def noise(key: Array, shape: Array, /, *, stream: int, normal: int) -> Array:
    """float32, uniform on [0, 1) or standard normal (by Box and Muller's method)."""
    xp, bits = namespace(key), random_bits(key, stream, integers(shape))
    if normal:
        radius = xp.sqrt(-2 * xp.log(((bits >> 32) + 1) * 2.0**-32))
        values: Array = radius * xp.cos(math.tau * (bits & 0xFFFFFFFF) * 2.0**-32)
    else:
        values = (bits >> 40) * 2.0**-24
    return values.astype(np.float32)


@operator("Draw", domain=FUSED)
def draw(logits: Array, key: Array, /, *, stream: int, sample_size: int, dtype: int) -> Array:
    """For each row of unnormalised log-probabilities, classes drawn with replacement."""
    if logits.ndim != 2 or not logits.shape[1]:
        raise ValueError(f"the logits need shape [rows, classes], got {list(logits.shape)}")
    xp, logits = namespace(logits), logits.astype(np.float64)
    largest = logits.max(axis=1, keepdims=True)
    if not (finite := xp.isfinite(largest)).all():
        row = int(finite.argmin())
        raise ValueError(
            f"no class can be drawn from row {row}: its largest logit must be finite, "
            f"got {float(largest[row, 0])}"
        )
    sums = xp.exp(logits - largest).cumsum(axis=1)
    uniform = (random_bits(key, stream, [len(logits), sample_size]) >> 11) * 2.0**-53
    return _first_above(sums, uniform * sums[:, -1:]).astype(ir.DataType(dtype).numpy())


def _first_above(sums: Array, limits: Array) -> Array:
    """A binary search in every row at once. Comparing all pairs would take too much memory."""
    xp, last = namespace(sums), sums.shape[1] - 1
    found: Array = xp.zeros(limits.shape, np.int64)
    for bit in reversed(range(last.bit_length())):
        probes = xp.minimum(found + (1 << bit) - 1, last)
        found += (xp.take_along_axis(sums, probes, 1) <= limits) * (1 << bit)
    return found
