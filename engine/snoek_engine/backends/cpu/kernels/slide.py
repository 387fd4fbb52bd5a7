"""Pooling: each channel gathers its own window."""

import math

from snoek_engine.backends.cpu.calls import Axis, Status
from snoek_engine.backends.cpu.calls.slide import Gathering, Slide
from snoek_engine.backends.cpu.kernels.language import inline
from snoek_engine.backends.cpu.kernels.memory import blocks
from snoek_engine.backends.cpu.kernels.simd import load, splat, store_first
from snoek_engine.backends.cpu.kernels.vector_math import maximum
from snoek_engine.backends.cpu.target import LANES

RUN = 2 * LANES
Taps = tuple[int, int]


@inline
def _taps_inside(axis: Axis, position: int, size: int) -> tuple[int, int]:
    """Where the first tap that is not padding falls, and how many such taps there are."""
    start = position * axis.stride - axis.before
    if start >= 0 and start + (axis.taps - 1) * axis.dilation < size:
        return start, axis.taps
    first = max(0, blocks(-start, axis.dilation))
    end = min(axis.taps, blocks(size - start, axis.dilation))
    return start + first * axis.dilation, max(0, end - first)


@inline
def _pixels(maximal: bool, p: Slide, corner: int, taps: Taps, out: int, pixels: int) -> None:
    """Neighbours whose windows hold as many taps."""
    channels, (taps_y, taps_x) = p.source.channels, taps
    down, right = p.y.dilation * p.source.width * channels, p.x.dilation * channels
    count = max(1, taps_y * taps_x) if p.gathering == Gathering.MEAN else p.y.taps * p.x.taps
    for x in range(pixels):
        first = corner + 4 * x * p.x.stride * channels
        for c in range(0, channels, RUN):
            result = splat(-math.inf if maximal else 0.0, RUN)
            for i in range(taps_y):
                for j in range(taps_x):
                    value = load(first, i * down + j * right + c, RUN)
                    result = maximum(result, value) if maximal else result + value
            store_first(out, x * channels + c, result if maximal else result / count, channels - c)


@inline
def _line(p: Slide, image: int, y: int, inner: tuple[int, int], out: int) -> None:
    source, channels, x = p.source, p.source.channels, 0
    top, taps_y = _taps_inside(p.y, y, source.height)
    while x < p.target.width:
        left, taps_x = _taps_inside(p.x, x, source.width)
        pixels, taps = max(1, inner[1] - x) if x == inner[0] else 1, (taps_y, taps_x)
        pixel = (image * source.height + top) * source.width + left
        corner, place = source.address + 4 * pixel * channels, out + 4 * x * channels
        # Constant arguments give the common cases their own unrolled loops.
        if p.gathering != Gathering.MAXIMUM:
            _pixels(False, p, corner, taps, place, pixels)
        elif taps_y == taps_x == 2:
            _pixels(True, p, corner, (2, 2), place, pixels)
        elif taps_y == taps_x == 3:
            _pixels(True, p, corner, (3, 3), place, pixels)
        else:
            _pixels(True, p, corner, taps, place, pixels)
        x += pixels


def slide(p: Slide, chunk: int, scratch: int) -> int:
    room = p.source.width + p.x.before - (p.x.taps - 1) * p.x.dilation
    inner = blocks(p.x.before, p.x.stride), min(p.target.width, blocks(room, p.x.stride))
    image, y = divmod(chunk * p.block, p.target.height)
    for line in range(chunk * p.block, min(p.lines, (chunk + 1) * p.block)):
        _line(p, image, y, inner, p.target.address + 4 * line * p.target.width * p.target.channels)
        image, y = (image, y + 1) if y + 1 < p.target.height else (image + 1, 0)
    return Status.OK
