"""Quantisation that stays in float32."""

from numba import float32

from snoek_engine.backends.cpu.calls import Status
from snoek_engine.backends.cpu.calls.levels import LevelRange, Levels
from snoek_engine.backends.cpu.kernels.language import inline
from snoek_engine.backends.cpu.kernels.memory import read
from snoek_engine.backends.cpu.kernels.simd import (
    Vec,
    keep_first,
    largest,
    load,
    splat,
    store_first,
    where,
)
from snoek_engine.backends.cpu.kernels.vector_math import at_least, at_most, maximum
from snoek_engine.backends.cpu.target import STRIP

ROUNDER = 1.5 * 2**23  # float32 has no fractions here, so adding it rounds half to even


@inline
def _level(ratio: Vec, zero: float, low: float, high: float) -> Vec:
    level = (at_most(at_least(ratio, low - zero), high - zero) + ROUNDER) - ROUNDER
    return where(level != level, -zero, level)


def levels(p: Levels, chunk: int, scratch: int) -> int:
    scale, zero = read(p.scale, 0, float32), read(p.zero, 0, float32)
    end = min((chunk + 1) * p.block, p.length)
    for i in range(chunk * p.block, end, STRIP):
        level = _level(load(p.source, i, STRIP) / scale, zero, p.low, p.high)
        store_first(p.target, i, level, end - i)
    return Status.OK


def level_range(p: LevelRange, chunk: int, scratch: int) -> int:
    above = below = splat(0, STRIP)
    for i in range(0, p.length, STRIP):
        x = load(p.source, i, STRIP)
        if p.length - i < STRIP:
            x = keep_first(x, p.length - i, 0)
        above, below = maximum(above, x), at_least(below, 0.0 - x)
    depth = splat(largest(below), STRIP)
    span = depth + largest(above)
    scale = where(span != 0.0, span / 255.0, 1.0)
    store_first(p.scale, 0, scale, 1)
    store_first(p.zero, 0, _level(depth / scale, 0.0, 0.0, 255.0), 1)
    return Status.OK
