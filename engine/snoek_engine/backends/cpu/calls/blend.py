"""Resizing along one axis."""

from typing import NamedTuple

from snoek_engine.backends.cpu.calls import Address


class Blend(NamedTuple):
    """A chunk is a [size][inner] of the source, which becomes [length][inner]."""

    source: Address
    target: Address
    taps: Address  # [length][width], of int64
    weights: Address
    width: int
    size: int
    length: int
    inner: int
