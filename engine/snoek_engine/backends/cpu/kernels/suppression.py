"""Non-maximum suppression. Candidates wait in a heap, since few are usually looked at."""

import math

from numba import float32, int32, int64

from snoek_engine.backends.cpu.calls import Status
from snoek_engine.backends.cpu.calls.suppression import KEPT_VALUES, Suppress
from snoek_engine.backends.cpu.kernels.language import inline
from snoek_engine.backends.cpu.kernels.memory import read, write

Box = tuple[float, float, float, float, float]
LAST = 2**32 - 1


@inline
def _key(scores: int, box: int) -> int:
    """Larger for a higher score, and among equal ones for an earlier box."""
    bits = int64(read(scores, box, int32))
    ordered: int = -(bits & 0x7FFFFFFF) if bits < 0 else bits
    return (ordered << 32) + LAST - box


@inline
def _sink(heap: int, size: int, place: int, key: int) -> None:
    while 2 * place + 1 < size:
        child = 2 * place + 1
        child += child + 1 < size and read(heap, child + 1, int64) > read(heap, child, int64)
        if read(heap, child, int64) < key:
            break
        write(heap, place, read(heap, child, int64))
        place = child
    write(heap, place, key)


@inline
def _box(p: Suppress, index: int) -> Box:
    a, b = read(p.boxes, 4 * index, float32), read(p.boxes, 4 * index + 1, float32)
    c, d = read(p.boxes, 4 * index + 2, float32), read(p.boxes, 4 * index + 3, float32)
    if p.centred:
        c, d = c / float32(2), d / float32(2)
        top, left, bottom, right = a - c, b - d, a + c, b + d
    else:
        top, left, bottom, right = min(a, c), min(b, d), max(a, c), max(b, d)
    finite = math.isfinite(a + b + c + d)
    return (
        top,
        left,
        bottom,
        right,
        (bottom - top) * (right - left) if finite else float32(math.nan),
    )


@inline
def _keep(box: Box, place: int) -> None:
    write(place, 0, box[0])
    write(place, 1, box[1])
    write(place, 2, box[2])
    write(place, 3, box[3])
    write(place, 4, box[4])


@inline
def _is_covered(box: Box, kept: int, count: int, overlap: float) -> bool:
    (top, left, bottom, right, area), zero = box, float32(0)
    for at in range(0, count * KEPT_VALUES, KEPT_VALUES):
        height = min(bottom, read(kept, at + 2, float32)) - max(top, read(kept, at, float32))
        width = min(right, read(kept, at + 3, float32)) - max(left, read(kept, at + 1, float32))
        shared = max(height, zero) * max(width, zero)
        if shared / (read(kept, at + 4, float32) + area - shared) > overlap:
            return True
    return False


def suppress(p: Suppress, chunk: int, scratch: int) -> int:
    heap, kept, rows = scratch, scratch + 8 * p.length, 0
    for line in range(p.images * p.classes):
        scores, size, count = p.scores + 4 * line * p.length, 0, 0
        for i in range(p.length):
            if not math.isfinite(read(scores, i, float32)):
                return Status.REFUSED
            if read(scores, i, float32) > p.least_score:
                write(heap, size, _key(scores, i))
                size += 1
        for place in range(size // 2 - 1, -1, -1):
            _sink(heap, size, place, read(heap, place, int64))
        while size and count < p.most:
            index, size = LAST - (read(heap, 0, int64) & LAST), size - 1
            _sink(heap, size, 0, read(heap, size, int64))
            box = _box(p, line // p.classes * p.length + index)
            if not math.isfinite(box[4]):
                return Status.REFUSED
            if not _is_covered(box, kept, count, p.overlap):
                _keep(box, kept + 4 * count * KEPT_VALUES)
                write(p.target, 3 * rows + 1, line // p.classes)
                write(p.target, 3 * rows + 2, line % p.classes)
                write(p.target, 3 * rows + 3, index)
                rows, count = rows + 1, count + 1
    write(p.target, 0, int64(rows))
    return Status.OK
