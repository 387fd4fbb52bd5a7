"""Winograd's convolution."""

from enum import IntEnum
from typing import NamedTuple

from snoek_engine.backends.cpu.calls import (
    Address,
    Epilogue,
    Images,
)
from snoek_engine.backends.cpu.target import LANES


class Stage(IntEnum):
    ALL = 0  # a chunk is a block of tiles, taken through all three stages in scratch memory
    INPUT = 1  # a chunk is a tile
    PRODUCT = 2  # a chunk is a point
    OUTPUT = 3  # a chunk is a tile


# Winograd's scratch begins with one tile in mid-transform, then the addresses of its 36 pixels.
TILE_VALUES = 36 * LANES
TILE_SCRATCH = 2 * TILE_VALUES


class Winograd(NamedTuple):
    """A 3x3 convolution of stride 1, as a product at each point of transformed tiles."""

    stage: int
    source: Images
    target: Images
    weights: Address
    zeros: Address  # a pixel of padding
    planes: Address  # for stages that run apart
    epilogue: Epilogue
    top: int
    left: int
    side: int  # of an output tile: 2 or 4
    tiles: int
    block: int
    source_plane: int
    target_plane: int
