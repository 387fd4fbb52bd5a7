"""The few best values of each row, kept in order by insertion."""

from numba import float32, int64

from snoek_engine.backends.cpu.calls import Status
from snoek_engine.backends.cpu.calls.ranking import TopK
from snoek_engine.backends.cpu.kernels.language import inline
from snoek_engine.backends.cpu.kernels.memory import at, read, write


@inline
def _beats(x: float, y: float, largest: int) -> bool:
    """Strictly, so that ties go to the lower index. NaN is above every number."""
    high, low = (x, y) if largest else (y, x)
    return low == low and not high <= low


def top_k(p: TopK, chunk: int, scratch: int) -> int:
    source, values = at(p.source, chunk * p.columns), at(p.values, chunk * p.k)
    indices = p.indices + 8 * chunk * p.k
    for i in range(p.columns):
        x, place = read(source, i, float32), min(i, p.k - 1)
        if i >= p.k and not _beats(x, read(values, place, float32), p.largest):
            continue
        while place and _beats(x, read(values, place - 1, float32), p.largest):
            write(values, place, read(values, place - 1, float32))
            write(indices, place, read(indices, place - 1, int64))
            place -= 1
        write(values, place, x)
        write(indices, place, i)
    return Status.OK
