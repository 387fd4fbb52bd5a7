"""Quantisation."""

from typing import NamedTuple

from snoek_engine.backends.cpu.calls import Address


class Levels(NamedTuple):
    source: Address
    target: Address
    scale: Address
    zero: Address
    length: int
    block: int
    low: float
    high: float


class LevelRange(NamedTuple):
    source: Address
    scale: Address
    zero: Address
    length: int
