"""Rows that are too short to fill a vector, as the actions of a policy or a few classes are."""

from typing import NamedTuple

from snoek_engine.backends.cpu.calls import Address


class ShortSoftmax(NamedTuple):
    """Dense rows in and out. A chunk is a block of them."""

    source: Address
    target: Address
    rows: int
    columns: int
    block: int
