"""Normalisation of each channel of each image."""

from typing import NamedTuple

from snoek_engine.backends.cpu.calls import Address, Share


class Standardize(NamedTuple):
    """Over the pixels of [images][pixels][channels]. A chunk is an image and some registers."""

    source: Address
    target: Address
    pixels: int
    channels: int
    registers: Share
    scale: Address
    bias: Address
    epsilon: float
