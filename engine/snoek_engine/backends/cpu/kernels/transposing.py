"""Transposition in registers."""

from snoek_engine.backends.cpu.kernels.language import inline
from snoek_engine.backends.cpu.kernels.simd import interleave, load, store


@inline
def transpose_4x4(source: int, source_stride: int, target: int, target_stride: int) -> None:
    a, b = load(source, 0, 4), load(source, source_stride, 4)
    c, d = load(source, 2 * source_stride, 4), load(source, 3 * source_stride, 4)
    a, b, c, d = interleave(a, c, 0), interleave(b, d, 0), interleave(a, c, 1), interleave(b, d, 1)
    store(target, 0, interleave(a, b, 0))
    store(target, target_stride, interleave(a, b, 1))
    store(target, 2 * target_stride, interleave(c, d, 0))
    store(target, 3 * target_stride, interleave(c, d, 1))
