"""Tree ensembles. Eight walks advance together, without branching, so that their loads overlap."""

from numba import float32, float64, int32, int64, uint32

from snoek_engine.backends.cpu.calls import Status
from snoek_engine.backends.cpu.calls.forest import SIBLINGS, WALKS, ZERO_KEY, Forest
from snoek_engine.backends.cpu.kernels.language import inline
from snoek_engine.backends.cpu.kernels.memory import prefetch, read, write

Walks = tuple[int, int, int, int, int, int, int, int]  # the position of each one's node

INFINITY = 0x7F800000
LINE = 64
MOST_PREFETCHED = 32  # lines for each group of walks: they would not read many more


@inline
def _make_keys(p: Forest, row: int, keys: int) -> None:
    """Those of one row, which lie WALKS apart."""
    write(keys, 0, uint32(0))
    for slot in range(1, p.slots):
        bits = int64(read(row, read(p.sources, 2 * slot - 2, uint32), int32))
        size = bits & 0x7FFFFFFF
        key = ZERO_KEY - size if bits < 0 else ZERO_KEY + size
        missing = int64(read(p.sources, 2 * slot - 1, uint32))
        write(keys, slot * WALKS, uint32(missing if size > INFINITY else key))


@inline
def _child(nodes: int, node: int, keys: int, slots: int) -> tuple[int, int]:
    slot = int64(read(nodes + 4 * SIBLINGS, node, uint32))
    above = read(keys, slot, uint32) > read(nodes, node, uint32)
    return int64(read(nodes + 8 * SIBLINGS, node, uint32)) + int64(above), slots | slot


@inline
def _walk(nodes: int, walks: Walks, keys: int, apart: int) -> Walks:
    """To the leaves. Each walk reads keys that are `apart` bytes after those of the one before."""
    a, b, c, d, e, f, g, h = walks
    while True:
        a, slots = _child(nodes, a, keys, 0)
        b, slots = _child(nodes, b, keys + apart, slots)
        c, slots = _child(nodes, c, keys + 2 * apart, slots)
        d, slots = _child(nodes, d, keys + 3 * apart, slots)
        e, slots = _child(nodes, e, keys + 4 * apart, slots)
        f, slots = _child(nodes, f, keys + 5 * apart, slots)
        g, slots = _child(nodes, g, keys + 6 * apart, slots)
        h, slots = _child(nodes, h, keys + 7 * apart, slots)
        if not slots:
            return a, b, c, d, e, f, g, h


@inline
def _vote(p: Forest, leaf: int, sums: int) -> None:
    vote = p.votes + 8 * int64(read(p.nodes, leaf, uint32))
    while True:
        code = int64(read(vote, 1, uint32))
        write(sums, code >> 1, read(sums, code >> 1, float64) + read(vote, 0, float32))
        if not code & 1:
            return
        vote += 8


@inline
def _tally(p: Forest, leaves: Walks, sums: int, apart: int) -> None:
    a, b, c, d, e, f, g, h = leaves
    _vote(p, a, sums)
    _vote(p, b, sums + apart)
    _vote(p, c, sums + 2 * apart)
    _vote(p, d, sums + 3 * apart)
    _vote(p, e, sums + 4 * apart)
    _vote(p, f, sums + 5 * apart)
    _vote(p, g, sums + 6 * apart)
    _vote(p, h, sums + 7 * apart)


@inline
def _root(p: Forest, tree: int) -> int:
    root: int = int64(read(p.roots, tree, uint32))
    return root


@inline
def _rows_together(p: Forest, groups: int, keys: int, sums: int) -> None:
    """One tree at a time, which stays in the cache while the next one is fetched."""
    for tree in range(p.trees if groups else 0):
        r, ahead, end = _root(p, tree), _root(p, tree + 1), _root(p, tree + 2)
        lines = min(4 * (end - ahead) // (LINE * groups) + 1, MOST_PREFETCHED)
        for group in range(groups):
            for line in range(group * lines, (group + 1) * lines):
                prefetch(p.nodes + 4 * ahead + LINE * line)
            leaves = _walk(p.nodes, (r, r, r, r, r, r, r, r), keys + 4 * group * WALKS * p.slots, 4)
            _tally(p, leaves, sums + 8 * group * WALKS * p.columns, 8 * p.columns)


@inline
def _trees_together(p: Forest, keys: int, sums: int) -> None:
    for t in range(0, p.trees, WALKS):
        a, b, c, d = _root(p, t), _root(p, t + 1), _root(p, t + 2), _root(p, t + 3)
        e, f, g, h = _root(p, t + 4), _root(p, t + 5), _root(p, t + 6), _root(p, t + 7)
        _tally(p, _walk(p.nodes, (a, b, c, d, e, f, g, h), keys, 0), sums, 0)


def forest(p: Forest, chunk: int, scratch: int) -> int:
    """Scratch holds the sums, in float64, then the keys, as [group][slot][WALKS].

    A row's votes are added in the order of the trees, so its batch cannot change its answer.
    """
    first = chunk * p.row_block
    rows = min(p.row_block, p.rows - first)
    sums, keys = scratch, scratch + 8 * p.row_block * p.columns
    for i in range(rows * p.columns):
        write(sums, i, float64(0))
    for row in range(rows):
        own = keys + 4 * (row // WALKS * WALKS * p.slots + row % WALKS)
        _make_keys(p, p.source + 4 * (first + row) * p.features, own)
        if row >= rows - rows % WALKS:
            _trees_together(p, own, sums + 8 * row * p.columns)
    _rows_together(p, rows // WALKS, keys, sums)
    for i in range(rows * p.columns):
        write(p.target, first * p.columns + i, float32(read(sums, i, float64)))
    return Status.OK
