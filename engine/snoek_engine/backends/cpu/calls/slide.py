"""Windows that slide over each channel."""

from enum import IntEnum
from typing import NamedTuple

from snoek_engine.backends.cpu.calls import (
    Address,
    Axis,
    Epilogue,
    Images,
)


class Gathering(IntEnum):
    WEIGHTED = 0
    MAXIMUM = 1
    MEAN = 2
    MEAN_WITH_PADDING = 3


class Slide(NamedTuple):
    """Depthwise convolution and pooling. A chunk is a line of the output."""

    gathering: int
    source: Images
    target: Images
    y: Axis
    x: Axis
    weights: Address  # [taps][channels]
    epilogue: Epilogue
