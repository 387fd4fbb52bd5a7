"""Random numbers, and choices."""

from typing import NamedTuple

from snoek_engine.backends.cpu.calls import Address


class Source(NamedTuple):
    """Of random bits."""

    key: Address  # for each part, its request's key and its number
    part_size: int
    stream: int


class Noise(NamedTuple):
    source: Source
    target: Address
    length: int
    block: int
    normal: int


class Draw(NamedTuple):
    """`samples` classes from each row of logits, as integers of `size` bytes."""

    source: Source
    logits: Address
    target: Address
    rows: int
    columns: int
    samples: int
    size: int


class ArgMax(NamedTuple):
    source: Address
    target: Address
    rows: int
    columns: int
