"""Tree ensembles."""

from typing import NamedTuple

from snoek_engine.backends.cpu.calls import Address


class Forest(NamedTuple):
    """The sums of a tree ensemble's votes, as `Trees` describes it. A chunk is a block of rows."""

    source: Address
    target: Address
    nodes: Address  # six words each: the feature, its two bounds, and the three children
    roots: Address
    starts: Address
    targets: Address
    weights: Address
    rows: int
    features: int
    columns: int
    trees: int
    row_block: int
    tree_block: int
