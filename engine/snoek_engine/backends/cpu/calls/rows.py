"""Attention, and functions of whole rows."""

from typing import NamedTuple

from snoek_engine.backends.cpu.calls import Address, Matrix, Nest


class Attention(NamedTuple):
    """softmax(query @ key * scale + mask) @ value. A chunk is one head."""

    query: Matrix
    key: Matrix
    value: Matrix
    mask: Matrix
    out: Matrix
    heads: Nest
    queries: int
    keys: int
    depth: int
    value_depth: int
    query_block: int
    scale: float
    zero_nan: int


class PackedAttention(NamedTuple):
    """The same for sequences that lie end to end. A chunk is one head."""

    whole: Attention  # as if all the tokens were one sequence
    offsets: Address  # int64, and not to be trusted
    sequences: int
    longest: int  # that the mask has room for


class Rows(NamedTuple):
    """Dense rows in and out. A chunk is a block of them."""

    source: Address
    target: Address
    rows: int
    columns: int
    block: int


class Softmax(NamedTuple):
    rows: Rows


class LayerNorm(NamedTuple):
    rows: Rows
    scale: Address
    bias: Address
    epsilon: float


class Reduce(NamedTuple):
    """Each row is [length][columns], and becomes [columns] times `scale`."""

    arithmetic: int  # ADD or MAXIMUM
    rows: Rows
    length: int
    scale: float
