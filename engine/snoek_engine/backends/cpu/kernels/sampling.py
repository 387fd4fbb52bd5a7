"""Random numbers and choices. They give the same values as `operators/sampling.py`."""

import math

import numpy as np
from numba import float32, float64, int32, int64, uint64

from snoek_engine.backends.cpu.calls import Status
from snoek_engine.backends.cpu.calls.sampling import ArgMax, Draw, Noise, Source
from snoek_engine.backends.cpu.kernels.language import inline
from snoek_engine.backends.cpu.kernels.memory import at, read, write
from snoek_engine.operators import sampling

# numba turns uint64 mixed with a signed integer into a float, so every operand is unsigned.
GAMMA, FIRST, SECOND = map(
    np.uint64, (sampling.GOLDEN_GAMMA, sampling.MIX_FIRST, sampling.MIX_SECOND)
)


@inline
def _mix(z: int) -> int:
    z = (z ^ z >> uint64(30)) * FIRST
    z = (z ^ z >> uint64(27)) * SECOND
    mixed: int = z ^ z >> uint64(31)
    return mixed


@inline
def _bits(source: Source, index: int) -> int:
    part, within = divmod(index, source.part_size)
    start = _mix(_mix(read(source.key, 2 * part, uint64)) ^ uint64(source.stream))
    before = read(source.key, 2 * part + 1, int64) * source.part_size
    return _mix(start + uint64(before + within + 1) * GAMMA)


def noise(p: Noise, chunk: int, scratch: int) -> int:
    for i in range(chunk * p.block, min((chunk + 1) * p.block, p.length)):
        bits = _bits(p.source, i)
        if p.normal:
            radius = math.sqrt(-2 * math.log((float64(bits >> uint64(32)) + 1) * 2.0**-32))
            value = radius * math.cos(math.tau * float64(bits & uint64(0xFFFFFFFF)) * 2.0**-32)
        else:
            value = float64(bits >> uint64(40)) * 2.0**-24
        write(p.target, i, float32(value))
    return Status.OK


@inline
def _first_largest(row: int, columns: int) -> int:
    """As in numpy, a NaN counts as the largest."""
    best = 0
    for i in range(columns):
        value = read(row, i, float32)
        if value != value:
            return i
        if value > read(row, best, float32):
            best = i
    return best


def arg_max(p: ArgMax, chunk: int, scratch: int) -> int:
    for row in range(p.rows):
        write(p.target, row, _first_largest(at(p.source, row * p.columns), p.columns))
    return Status.OK


def draw(p: Draw, chunk: int, scratch: int) -> int:
    """Scratch holds a row's running sums, in float64."""
    for row in range(p.rows):
        logits, total = at(p.logits, row * p.columns), 0.0
        largest = float64(read(logits, _first_largest(logits, p.columns), float32))
        if not abs(largest) < math.inf:
            return Status.REFUSED
        for i in range(p.columns):
            total += math.exp(read(logits, i, float32) - largest)
            write(scratch, i, total)
        for index in range(row * p.samples, (row + 1) * p.samples):
            limit = float64(_bits(p.source, index) >> uint64(11)) * 2.0**-53 * total
            low, high = 0, p.columns - 1
            while low < high:
                middle = (low + high) >> 1
                low, high = (
                    (middle + 1, high) if read(scratch, middle, float64) <= limit else (low, middle)
                )
            if p.size == 8:
                write(p.target, index, int64(low))
            else:
                write(p.target, index, int32(low))
    return Status.OK
