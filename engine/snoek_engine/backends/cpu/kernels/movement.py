"""Kernels that move values of any type without computing on them."""

from typing import Any

from numba import int32, int64, uint8, uint16, uint32, uint64

from snoek_engine.backends.cpu.calls import Matrix, Status
from snoek_engine.backends.cpu.calls.movement import Copy, Gather, Pad
from snoek_engine.backends.cpu.kernels.language import inline
from snoek_engine.backends.cpu.kernels.memory import at, copy_bytes, read, select, write


@inline
def _copy_items(target: Matrix, source: Matrix, rows: int, columns: int, kind: Any) -> None:
    for row in range(rows):
        to, start = row * target.row_stride, row * source.row_stride
        for i in range(columns):
            item = read(source.address, start + i * source.column_stride, kind)
            write(target.address, to + i * target.column_stride, item)


def copy(p: Copy, chunk: int, scratch: int) -> int:
    target = select(p.target, p.outer, chunk, 0, p.size)
    source = select(p.source, p.outer, chunk, 1, p.size)
    if target.column_stride == 1 and source.column_stride == 1:
        for row in range(p.rows):
            to = target.address + row * target.row_stride * p.size
            copy_bytes(to, source.address + row * source.row_stride * p.size, p.columns * p.size)
    elif p.size == 4:
        _copy_items(target, source, p.rows, p.columns, uint32)
    elif p.size == 8:
        _copy_items(target, source, p.rows, p.columns, uint64)
    elif p.size == 2:
        _copy_items(target, source, p.rows, p.columns, uint16)
    else:
        _copy_items(target, source, p.rows, p.columns, uint8)
    return Status.OK


def pad(p: Pad, chunk: int, scratch: int) -> int:
    source, channels = p.source, p.source.channels
    image, y = divmod(chunk, p.target.height)
    size, y = p.target.width * channels, y - p.top
    line, inside = at(p.target.address, chunk * size), 0 <= y < source.height
    start, end = p.left * channels, (p.left + source.width) * channels
    _clear(line, 0, start if inside else size)
    if inside:
        _clear(line, end, size)
        first = at(source.address, image * p.image_stride + y * p.y_stride)
        if p.x_stride == channels and (p.channel_stride == 1 or channels == 1):
            copy_bytes(at(line, start), first, 4 * (end - start))
        else:
            to, origin = (
                Matrix(at(line, start), 1, channels),
                Matrix(first, p.channel_stride, p.x_stride),
            )
            _copy_items(to, origin, channels, source.width, uint32)
    return Status.OK


@inline
def _clear(address: int, start: int, end: int) -> None:
    for i in range(start, end):
        write(address, i, uint32(0))


def gather(p: Gather, chunk: int, scratch: int) -> int:
    for j in range(p.length):
        index = read(p.indices, j, int64) if p.index_size == 8 else read(p.indices, j, int32)
        if index < -p.choices or index >= p.choices:
            return Status.REFUSED
    for i in range(p.outer):
        for j in range(p.length):
            index = read(p.indices, j, int64) if p.index_size == 8 else read(p.indices, j, int32)
            source = i * p.choices + (index + p.choices if index < 0 else index)
            copy_bytes(p.target + (i * p.length + j) * p.size, p.source + source * p.size, p.size)
    return Status.OK
