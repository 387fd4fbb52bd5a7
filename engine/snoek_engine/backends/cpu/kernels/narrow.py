"""Convolutions to so few channels that a panel would be mostly empty, as dot products."""

from snoek_engine.backends.cpu.calls import Matrix, Status
from snoek_engine.backends.cpu.calls.narrow import Narrow
from snoek_engine.backends.cpu.kernels.language import inline
from snoek_engine.backends.cpu.kernels.lines import finish_line
from snoek_engine.backends.cpu.kernels.memory import blocks, write
from snoek_engine.backends.cpu.kernels.simd import keep_first, load, splat, total
from snoek_engine.backends.cpu.kernels.spans import Span
from snoek_engine.backends.cpu.target import LANES

RUN = 2 * LANES  # four pixels of this width keep eight sums going


@inline
def _four_pixels(p: Narrow, corner: int, step: int, weights: int, out: int) -> None:
    a = b = c = d = splat(0, RUN)
    whole, rest = p.depth & -RUN, p.depth % RUN
    for i in range(p.taps_y):
        for j in range(p.taps_x):
            tap = corner + 4 * (i * p.tap_y_stride + j * p.tap_x_stride)
            for k in range(0, whole, RUN):
                w = load(weights, k, RUN)
                a += w * load(tap, k, RUN)
                b += w * load(tap, step + k, RUN)
                c += w * load(tap, 2 * step + k, RUN)
                d += w * load(tap, 3 * step + k, RUN)
            if rest:
                w = load(weights, whole, RUN)
                a += keep_first(w * load(tap, whole, RUN), rest, 0)
                b += keep_first(w * load(tap, step + whole, RUN), rest, 0)
                c += keep_first(w * load(tap, 2 * step + whole, RUN), rest, 0)
                d += keep_first(w * load(tap, 3 * step + whole, RUN), rest, 0)
            weights += 4 * p.depth
    write(out, 0, total(a))
    write(out, p.columns, total(b))
    write(out, 2 * p.columns, total(c))
    write(out, 3 * p.columns, total(d))


def narrow(p: Narrow, chunk: int, scratch: int) -> int:
    line, block = divmod(chunk, blocks(p.target.width, p.block))
    (image, y), first = divmod(line, p.target.height), block * p.block
    pixels, size = min(p.block, p.target.width - first), p.taps_y * p.taps_x * p.depth
    source = p.source + 4 * (image * p.image_stride + y * p.y_stride + first * p.x_stride)
    few = pixels < 4  # each is then computed four times, so that nothing is read past the end
    for turn in range(pixels if few else blocks(pixels, 4)):
        x, step = (turn, 0) if few else (min(4 * turn, pixels - 4), p.x_stride)
        for column in range(p.columns):
            weights, out = p.weights + 4 * column * size, scratch + 4 * (x * p.columns + column)
            _four_pixels(p, source + 4 * x * p.x_stride, step, weights, out)
    own = Span(line * p.target.width + first, pixels)
    target = Matrix(p.target.address, p.target.channels, 1)
    finish_line(p.epilogue, Span(scratch, p.columns), target, own, Span(0, p.columns))
    return Status.OK
