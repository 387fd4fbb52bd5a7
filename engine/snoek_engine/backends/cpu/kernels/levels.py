"""Conversions between floats and the bytes that quantise them."""

from numba import float32

from snoek_engine.backends.cpu.calls import Status
from snoek_engine.backends.cpu.calls.levels import Coded, Extremes, Kind, LevelRange, Recode
from snoek_engine.backends.cpu.kernels.language import inline
from snoek_engine.backends.cpu.kernels.memory import read, write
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
from snoek_engine.backends.cpu.kernels.words import (
    ROUNDER,
    flipped,
    load_bytes,
    low_bytes,
    plus,
    to_floats,
)
from snoek_engine.backends.cpu.target import STRIP

Terms = tuple[float, float]  # a scale and a zero point


@inline
def _terms(x: Coded) -> Terms:
    if x.kind == Kind.FLOAT:
        return float32(1), float32(0)
    return read(x.scale, 0, float32), read(x.zero, 0, float32)


@inline
def _rounded(ratio: Vec, zero: float, low: float) -> Vec:
    """A level, plus ROUNDER. NaN becomes the byte 0."""
    known = where(ratio != ratio, -zero, ratio)
    return at_most(at_least(known, low - zero), low + 255 - zero) + ROUNDER


@inline
def _decoded(x: Coded, terms: Terms, i: int) -> Vec:
    if x.kind == Kind.FLOAT:
        return load(x.address, i, STRIP)
    moved = 128 if x.kind == Kind.SIGNED else 0
    numbers = to_floats(flipped(load_bytes(x.address + i, STRIP), moved))
    return (numbers - (terms[1] + moved)) * terms[0]


def recode(p: Recode, chunk: int, scratch: int) -> int:
    source, other, (scale, zero) = _terms(p.source), _terms(p.other), _terms(p.target)
    end, low = min((chunk + 1) * p.block, p.length), -128 if p.target.kind == Kind.SIGNED else 0
    for i in range(chunk * p.block, end, STRIP):
        y = _decoded(p.source, source, i)
        if p.other.address:
            y += _decoded(p.other, other, i)
        if p.target.kind == Kind.FLOAT:
            store_first(p.target.address, i, y, end - i)
        else:
            levels = low_bytes(_rounded(y / scale, zero, low))
            store_first(p.target.address, i, plus(levels, int(zero)), end - i)
    return Status.OK


@inline
def _extremes(source: int, first: int, end: int) -> tuple[float, float]:
    """How far the values reach below and above 0. The second is NaN if a value is."""
    above = below = splat(0, STRIP)
    for i in range(first, end, STRIP):
        x = load(source, i, STRIP)
        if end - i < STRIP:
            x = keep_first(x, end - i, 0)
        above, below = maximum(above, x), at_most(below, x)
    return largest(0.0 - below), largest(above)


def extremes(p: Extremes, chunk: int, scratch: int) -> int:
    depth, height = _extremes(p.source, chunk * p.block, min((chunk + 1) * p.block, p.length))
    write(p.target, 2 * chunk, -depth)
    write(p.target, 2 * chunk + 1, height)
    return Status.OK


def level_range(p: LevelRange, chunk: int, scratch: int) -> int:
    depth, height = _extremes(p.source, 0, p.length)
    span = splat(depth, STRIP) + height
    scale = where(span != 0.0, span / 255.0, 1.0)
    store_first(p.scale, 0, scale, 1)
    store_first(p.zero, 0, _rounded(depth / scale, 0.0, 0.0) - ROUNDER, 1)
    return Status.OK
