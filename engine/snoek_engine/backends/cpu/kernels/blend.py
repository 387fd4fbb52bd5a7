"""Resizing along one axis."""

from numba import float32, int64

from snoek_engine.backends.cpu.calls import Status
from snoek_engine.backends.cpu.calls.blend import Blend
from snoek_engine.backends.cpu.kernels.memory import at, read, write
from snoek_engine.backends.cpu.kernels.simd import load, store_first
from snoek_engine.backends.cpu.target import LANES


def blend(p: Blend, chunk: int, scratch: int) -> int:
    source = at(p.source, chunk * p.size * p.inner)
    target = at(p.target, chunk * p.length * p.inner)
    for j in range(p.length):
        taps, weights = p.taps + 8 * j * p.width, at(p.weights, j * p.width)
        if p.inner == 1:
            one = read(source, read(taps, 0, int64), float32) * read(weights, 0, float32)
            for t in range(1, p.width):
                one += read(source, read(taps, t, int64), float32) * read(weights, t, float32)
            write(target, j, one)
            continue
        for i in range(0, p.inner, LANES):
            y = load(source, read(taps, 0, int64) * p.inner + i, LANES) * read(weights, 0, float32)
            for t in range(1, p.width):
                x = load(source, read(taps, t, int64) * p.inner + i, LANES)
                y += x * read(weights, t, float32)
            store_first(target, j * p.inner + i, y, p.inner - i)
    return Status.OK
