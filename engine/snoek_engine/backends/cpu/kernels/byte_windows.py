"""Copies the bytes under windows into scratch: padded, and with the bits of `flip` flipped."""

from numba import int64

from snoek_engine.backends.cpu.calls.quantized import Windows
from snoek_engine.backends.cpu.kernels.integer_tile import Share
from snoek_engine.backends.cpu.kernels.language import inline
from snoek_engine.backends.cpu.kernels.memory import read, write
from snoek_engine.backends.cpu.kernels.simd import store
from snoek_engine.backends.cpu.kernels.words import flipped, keep_rolled, load_bytes, splat_byte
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
def lay_out_lines(w: Windows, chunk: int, scratch: int, flip: int, pad: int) -> int:
    """Copy the lines under a line of the result, padded. Scratch begins with each tap's address.

    Returns how many taps there are. The last is listed twice.
    """
    image, y = divmod(chunk, w.height)
    taps, pixel = w.y.taps * w.x.taps, w.channels
    reach = (w.width - 1) * w.x.stride + (w.x.taps - 1) * w.x.dilation + 1
    before = min(w.x.before, reach)
    inside = min(w.source.width, reach - before)
    for i in range(w.y.taps):
        line = scratch + 8 * (taps + 1) + i * reach * pixel
        down = y * w.y.stride - w.y.before + i * w.y.dilation
        if 0 <= down < w.source.height:
            source = w.source.address + (image * w.source.height + down) * w.source.width * pixel
            _fill(line, before * pixel, pad)
            _copy(line + before * pixel, source, inside * pixel, flip)
            _fill(line + (before + inside) * pixel, (reach - before - inside) * pixel, pad)
        else:
            _fill(line, reach * pixel, pad)
        for j in range(w.x.taps):
            write(scratch, i * w.x.taps + j, line + j * w.x.dilation * pixel)
    write(scratch, taps, read(scratch, taps - 1, int64))
    return taps
