"""Copies the bytes under windows into scratch: padded, and with the bits of `flip` flipped."""

from numba import int64

from snoek_engine.backends.cpu.calls.quantized import Windows
from snoek_engine.backends.cpu.integer_layout import CHANNELS
from snoek_engine.backends.cpu.kernels.integer_tile import Share
from snoek_engine.backends.cpu.kernels.language import inline
from snoek_engine.backends.cpu.kernels.memory import blocks, read, write
from snoek_engine.backends.cpu.kernels.simd import store
from snoek_engine.backends.cpu.kernels.words import (
    flipped,
    keep_rolled,
    load_bytes,
    minus,
    splat_byte,
    to_shorts,
)
from snoek_engine.backends.cpu.target import LANES

REGISTER = 4 * LANES  # bytes


@inline
def _copy(target: int, source: int, size: int, flip: int) -> None:
    """This and `_fill` write up to a register too much."""
    for i in range(0, size, REGISTER):
        keep_rolled()
        store(target + i, 0, flipped(load_bytes(source + i, REGISTER), flip))


@inline
def _fill(target: int, size: int, byte: int) -> None:
    for i in range(0, size, REGISTER):
        keep_rolled()
        store(target + i, 0, splat_byte(byte, REGISTER))


@inline
def lie_in_place(w: Windows) -> bool:
    """Whether each pixel of the source is a row, so that nothing needs gathering."""
    single = w.y.taps == w.x.taps == w.y.stride == w.x.stride == 1 and w.y.before == w.x.before == 0
    return single and w.height == w.source.height and w.width == w.source.width


@inline
def gather(w: Windows, share: Share, target: int, stride: int, flip: int, pad: int) -> None:
    """Copy the share's rows, with `pad` for the padding."""
    size, pixel = w.channels, w.source.channels
    together = w.x.dilation == 1 and size == pixel
    line, x = divmod(share.row, w.width)
    image, y = divmod(line, w.height)
    for row in range(share.rows):
        place, left = target + row * stride, x * w.x.stride - w.x.before
        run = w.x.taps if together and 0 <= left <= w.source.width - w.x.taps else 1
        for i in range(w.y.taps):
            down = y * w.y.stride - w.y.before + i * w.y.dilation
            start = (image * w.source.height + down) * w.source.width * pixel + share.group * size
            j = 0
            while j < w.x.taps:
                across = left + j * w.x.dilation
                if 0 <= down < w.source.height and 0 <= across < w.source.width:
                    _copy(place, w.source.address + start + across * pixel, run * size, flip)
                else:
                    _fill(place, run * size, pad)
                place, j = place + run * size, j + run
        x += 1
        if x == w.width:
            x, y = 0, y + 1
            if y == w.height:
                y, image = 0, image + 1


@inline
def lay_out_lines(
    w: Windows, number: int, follows: bool, scratch: int, flip: int, zero: int
) -> int:
    """Copy the lines under a line of the result, as shorts less `zero`, and with 0 around them.

    Scratch begins with each tap's address, the last of them twice. Returns how many there are.
    A line that `follows` another finds those that they share still there.
    """
    image, y = divmod(number, w.height)
    taps, pixel = w.y.taps * w.x.taps, 2 * w.channels
    reach = (w.width - 1) * w.x.stride + (w.x.taps - 1) * w.x.dilation + 1
    before, size = min(w.x.before, reach), blocks(reach * pixel, REGISTER) * REGISTER + REGISTER
    inside = min(w.source.width, reach - before)
    kept = w.y.taps - w.y.stride if follows and y > 0 and w.y.dilation == 1 else 0
    for i in range(w.y.taps):
        place = (y * w.y.stride + i) % w.y.taps
        line = blocks(scratch + 8 * (taps + 1), REGISTER) * REGISTER + place * size
        down = y * w.y.stride - w.y.before + i * w.y.dilation
        if i >= kept and 0 <= down < w.source.height:
            first = (image * w.source.height + down) * w.source.width * w.channels
            _fill(line, before * pixel, 0)
            for k in range(0, inside * w.channels, CHANNELS):
                given = flipped(load_bytes(w.source.address + first + k, CHANNELS), flip)
                store(line + before * pixel, k, minus(to_shorts(given), zero))
            _fill(line + (before + inside) * pixel, (reach - before - inside) * pixel, 0)
        elif i >= kept:
            _fill(line, reach * pixel, 0)
        for j in range(w.x.taps):
            write(scratch, i * w.x.taps + j, line + j * w.x.dilation * pixel)
    write(scratch, taps, read(scratch, taps - 1, int64))
    return taps
