"""Non-maximum suppression."""

from typing import NamedTuple

from snoek_engine.backends.cpu.calls import Address

KEPT_VALUES = 5  # in the scratch for each box that is kept: its corners and its area


class Suppress(NamedTuple):
    """Refuses what is not finite. For each box, the scratch has an int64 and room to keep it."""

    boxes: Address
    scores: Address
    target: Address  # int64: the number of rows, and then the rows
    images: int
    classes: int
    length: int  # boxes in an image
    most: int
    centred: int
    overlap: float
    least_score: float
