"""Depthwise convolution and pooling: each channel gathers its own window."""

import math

from snoek_engine.backends.cpu.calls import Axis, Status
from snoek_engine.backends.cpu.calls.slide import Gathering, Slide
from snoek_engine.backends.cpu.kernels.elementwise import finish, settle
from snoek_engine.backends.cpu.kernels.language import inline
from snoek_engine.backends.cpu.kernels.memory import at, blocks
from snoek_engine.backends.cpu.kernels.simd import load, splat
from snoek_engine.backends.cpu.kernels.vector_math import maximum
from snoek_engine.backends.cpu.target import LANES, STRIP

NARROW = 2 * LANES  # four pixels of this width keep eight sums going


@inline
def _taps_inside(axis: Axis, position: int, size: int) -> tuple[int, int, int]:
    """The first tap that is not padding, where it falls, and how many such taps there are."""
    start = position * axis.stride - axis.before
    if start >= 0 and start + (axis.taps - 1) * axis.dilation < size:
        return 0, start, axis.taps
    first = max(0, blocks(-start, axis.dilation))
    end = min(axis.taps, blocks(size - start, axis.dilation))
    return first, start + first * axis.dilation, max(0, end - first)


@inline
def _pixel(
    gathering: int, p: Slide, corner: int, weights: int, taps_y: int, taps_x: int, index: int
) -> None:
    channels = p.source.channels
    down, right = p.y.dilation * p.source.width * channels, p.x.dilation * channels
    for c in range(0, channels, STRIP):
        result = splat(-math.inf if gathering == Gathering.MAXIMUM else 0.0, STRIP)
        if gathering == Gathering.WEIGHTED and p.epilogue.bias:
            result = load(p.epilogue.bias, c, STRIP)
        for i in range(taps_y):
            for j in range(taps_x):
                value = load(corner, i * down + j * right + c, STRIP)
                if gathering == Gathering.WEIGHTED:
                    result += value * load(weights, (i * p.x.taps + j) * channels + c, STRIP)
                elif gathering == Gathering.MAXIMUM:
                    result = maximum(result, value)
                else:
                    result += value
        if gathering == Gathering.MEAN:
            result = result / max(1, taps_y * taps_x)
        elif gathering == Gathering.MEAN_WITH_PADDING:
            result = result / (p.y.taps * p.x.taps)
        finish(p.epilogue, p.target.address, index + c, result, channels - c)


@inline
def _four_pixels(p: Slide, x: Axis, taps_y: int, corner: int, weights: int, index: int) -> None:
    """Neighbours with no padding beside them share their loads of weights, and of pixels."""
    channels = p.source.channels
    down = p.y.dilation * p.source.width * channels
    for c in range(0, channels, NARROW):
        r0 = load(p.epilogue.bias, c, NARROW) if p.epilogue.bias else splat(0, NARROW)
        r1 = r2 = r3 = r0
        for i in range(taps_y):
            line = corner + 4 * (i * down + c)
            for j in range(x.taps):
                w, tap = load(weights, (i * x.taps + j) * channels + c, NARROW), j * x.dilation
                r0 += w * load(line, tap * channels, NARROW)
                r1 += w * load(line, (tap + x.stride) * channels, NARROW)
                r2 += w * load(line, (tap + 2 * x.stride) * channels, NARROW)
                r3 += w * load(line, (tap + 3 * x.stride) * channels, NARROW)
        finish(p.epilogue, p.target.address, index + c, r0, channels - c)
        finish(p.epilogue, p.target.address, index + channels + c, r1, channels - c)
        finish(p.epilogue, p.target.address, index + 2 * channels + c, r2, channels - c)
        finish(p.epilogue, p.target.address, index + 3 * channels + c, r3, channels - c)


def slide(p: Slide, chunk: int, scratch: int) -> int:
    source, channels = p.source, p.source.channels
    image, y = divmod(chunk, p.target.height)
    first_y, top, taps_y = _taps_inside(p.y, y, source.height)
    line = chunk * p.target.width * channels
    x = 0
    while x < p.target.width:
        first_x, left, taps_x = _taps_inside(p.x, x, source.width)
        corner = at(
            source.address, ((image * source.height + top) * source.width + left) * channels
        )
        weights = at(p.weights, (first_y * p.x.taps + first_x) * channels)
        index = line + x * channels
        # Constant arguments give the common cases their own unrolled loops.
        fourth = _taps_inside(p.x, x + 3, source.width)[2] if x + 3 < p.target.width else 0
        if p.gathering == Gathering.WEIGHTED and taps_x == fourth == p.x.taps:
            if p.x.taps == 3 and p.x.stride == p.x.dilation == 1:
                _four_pixels(p, Axis(3, 1, 1, 0), taps_y, corner, weights, index)
            elif p.x.taps == 3 and p.x.stride == 2 and p.x.dilation == 1:
                _four_pixels(p, Axis(3, 2, 1, 0), taps_y, corner, weights, index)
            else:
                _four_pixels(p, p.x, taps_y, corner, weights, index)
            x += 3
        elif p.gathering == Gathering.WEIGHTED:
            _pixel(Gathering.WEIGHTED, p, corner, weights, taps_y, taps_x, index)
        elif p.gathering == Gathering.MAXIMUM:
            _pixel(Gathering.MAXIMUM, p, corner, weights, taps_y, taps_x, index)
        else:
            _pixel(p.gathering, p, corner, weights, taps_y, taps_x, index)
        x += 1
    settle(p.epilogue, p.target.address, line, p.target.width * channels)
    return Status.OK
