"""Tree ensembles. Many walks advance in turn, without branching, so that their loads overlap."""

from numba import float32, float64, int32, int64

from snoek_engine.backends.cpu.calls import Status
from snoek_engine.backends.cpu.calls.forest import Forest
from snoek_engine.backends.cpu.kernels.language import inline
from snoek_engine.backends.cpu.kernels.memory import read, write


@inline
def _walk(p: Forest, source: int, walks: int, count: int, ends: int) -> None:
    """Move each (row, node) of `walks` down until it can go to `ends` as a (row, ~leaf)."""
    ended = 0
    while count:
        kept = 0
        for i in range(count):
            row, node = read(walks, 2 * i, int32), int64(read(walks, 2 * i + 1, int32))
            if node >= 0:  # always, but for the root of a tree that is one leaf
                at = p.nodes + 24 * node
                x = read(source, row * p.features + read(at, 0, int32), float32)
                inside = int64(read(at, 1, float32) <= x) & int64(x <= read(at, 2, float32))
                node = int64(read(at, 3 + inside + 2 * int64(x != x), int32))
            write(walks, 2 * kept, row)
            write(walks, 2 * kept + 1, int32(node))
            write(ends, 2 * ended, row)
            write(ends, 2 * ended + 1, int32(node))
            kept, ended = kept + int64(node >= 0), ended + int64(node < 0)
        count = kept


def forest(p: Forest, chunk: int, scratch: int) -> int:
    """Scratch holds the walks, their ends, and the block's sums in float64."""
    first = chunk * p.row_block
    rows = min(p.row_block, p.rows - first)
    walks, size = scratch, 8 * p.row_block * p.tree_block
    ends, sums = walks + size, walks + 2 * size
    for i in range(rows * p.columns):
        write(sums, i, float64(0))
    for block in range((p.trees + p.tree_block - 1) // p.tree_block):
        count = 0
        for tree in range(block * p.tree_block, min((block + 1) * p.tree_block, p.trees)):
            for row in range(rows):
                write(walks, 2 * count, int32(row))
                write(walks, 2 * count + 1, read(p.roots, tree, int32))
                count += 1
        _walk(p, p.source + 4 * first * p.features, walks, count, ends)
        for i in range(count):
            cells, leaf = read(ends, 2 * i, int32) * p.columns, ~int64(read(ends, 2 * i + 1, int32))
            for vote in range(read(p.starts, leaf, int32), read(p.starts, leaf + 1, int32)):
                cell = cells + read(p.targets, vote, int32)
                write(sums, cell, read(sums, cell, float64) + read(p.weights, vote, float64))
    for i in range(rows * p.columns):
        write(p.target, first * p.columns + i, float32(read(sums, i, float64)))
    return Status.OK
