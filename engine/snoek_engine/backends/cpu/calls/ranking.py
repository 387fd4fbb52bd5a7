"""The largest values of each row."""

from typing import NamedTuple

from snoek_engine.backends.cpu.calls import Address


class TopK(NamedTuple):
    """A chunk is a row."""

    source: Address
    values: Address
    indices: Address
    columns: int
    k: int
    largest: int
