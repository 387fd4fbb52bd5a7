"""What classical models need beside trees: distances, lookups and pairwise coupling."""

from numba import float32, float64, int64

from snoek_engine.backends.cpu.calls import Status
from snoek_engine.backends.cpu.calls.classical import Couple, Distances, Lookup
from snoek_engine.backends.cpu.kernels.language import inline
from snoek_engine.backends.cpu.kernels.memory import read, write
from snoek_engine.backends.cpu.kernels.simd import keep_first, load, splat, total
from snoek_engine.backends.cpu.target import LANES


def distances(p: Distances, chunk: int, scratch: int) -> int:
    for j in range(p.others):
        sums = splat(0, LANES)
        for k in range(0, p.depth, LANES):
            gap = load(p.a, chunk * p.depth + k, LANES) - load(p.b, j * p.depth + k, LANES)
            if p.depth - k < LANES:
                gap = keep_first(gap, p.depth - k, 0)
            sums += gap * gap
        write(p.target, chunk * p.others + j, total(sums))
    return Status.OK


def lookup(p: Lookup, chunk: int, scratch: int) -> int:
    for i in range(p.length):
        x, first, count = read(p.source, i, int64), 0, p.distinct
        while count > 1:
            half = count // 2
            first += half if read(p.keys, first + half, int64) <= x else 0
            count -= half
        found = read(p.keys, first, int64) == x
        if p.required and not found:
            return Status.REFUSED
        write(p.target, i, read(p.positions, first, int64) if found else p.absent)
    return Status.OK


@inline
def _slopes(q: int, shares: int, slopes: int, classes: int) -> float:
    """slopes = Q @ shares. Returns the loss, shares @ slopes."""
    loss = 0.0
    for i in range(classes):
        slope = 0.0
        for j in range(classes):
            slope += read(q, i * classes + j, float64) * read(shares, j, float64)
        write(slopes, i, slope)
        loss += slope * read(shares, i, float64)
    return loss


def couple(p: Couple, chunk: int, scratch: int) -> int:
    """As the operator's definition. Scratch holds the shares, the slopes and Q, in float64."""
    n, pair = p.classes, chunk * (p.classes * (p.classes - 1) // 2)
    shares, slopes, q = scratch, scratch + 8 * n, scratch + 16 * n
    for i in range(n):
        write(shares, i, 1 / n)
        write(q, i * n + i, 0.0)
    for i in range(n):
        for j in range(i + 1, n):
            wins = float64(read(p.source, pair, float32))
            write(q, i * n + j, wins * (wins - 1))
            write(q, j * n + i, wins * (wins - 1))
            write(q, i * n + i, read(q, i * n + i, float64) + (1 - wins) * (1 - wins))
            write(q, j * n + j, read(q, j * n + j, float64) + wins * wins)
            pair += 1
    for _ in range(p.rounds):
        loss, settled = _slopes(q, shares, slopes, n), True
        for i in range(n):
            settled &= abs(read(slopes, i, float64) - loss) < p.tolerance
        if settled:
            break
        for i in range(n):  # the slopes and the loss follow each step, which saves a product
            own, slope = read(q, i * n + i, float64), read(slopes, i, float64)
            step = (loss - slope) / own
            write(shares, i, read(shares, i, float64) + step)
            loss = (loss + step * (step * own + 2 * slope)) / ((1 + step) * (1 + step))
            for j in range(n):
                moved = read(slopes, j, float64) + step * read(q, i * n + j, float64)
                write(slopes, j, moved / (1 + step))
                write(shares, j, read(shares, j, float64) / (1 + step))
    for i in range(n):
        write(p.target, chunk * n + i, float32(read(shares, i, float64)))
    return Status.OK
