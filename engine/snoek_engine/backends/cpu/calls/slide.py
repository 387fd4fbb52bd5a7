"""Windows that slide over each channel."""

from enum import IntEnum
from typing import NamedTuple

from snoek_engine.backends.cpu.calls import (
    Axis,
    Images,
)


class Gathering(IntEnum):
    MAXIMUM = 1
    MEAN = 2
    MEAN_WITH_PADDING = 3


class Slide(NamedTuple):
    """Pooling. A chunk is a block of the output's lines."""

    gathering: int
    source: Images
    target: Images
    y: Axis
    x: Axis
    lines: int  # of all the output's images
    block: int
