"""What classical models need beside products."""

from typing import NamedTuple

from snoek_engine.backends.cpu.calls import Address


class Distances(NamedTuple):
    """Squared, from one row of `a` (a chunk) to each row of `b`."""

    a: Address
    b: Address
    target: Address
    others: int
    depth: int


class Lookup(NamedTuple):
    """Of int64 values, among sorted keys."""

    source: Address
    target: Address
    keys: Address
    positions: Address
    length: int
    distinct: int
    absent: int  # the result for a value that is no key
    required: int


class Couple(NamedTuple):
    """A chunk is a row."""

    source: Address
    target: Address
    classes: int
    rounds: int
    tolerance: float
