"""What the kernels that multiply integers share with their planning.

A word is 32 bits, and holds four bytes or two shorts that are neighbours in depth. Weights are
panels of PANEL columns: a header, then a row of words for each step of depth.
"""

from typing import NamedTuple

from snoek_engine.backends.cpu.calls import Address, Epilogue
from snoek_engine.backends.cpu.target import LANES, PANEL, ROWS

ROW_BYTES = 4 * PANEL
TILE_BYTES = ROWS * ROW_BYTES
MOST_PANELS = 16  # in a block
SUMS_BYTES = MOST_PANELS * TILE_BYTES  # scratch begins with the sums of a tile for each of them

CHANNELS = 2 * LANES  # that depthwise filters take at once
# The order in which x86 pairs the shorts of two registers, since it keeps each within its 16 bytes.
PAIRED_ORDER = sorted(range(CHANNELS), key=lambda lane: lane % 8 // 4)


class Layer(NamedTuple):
    """A chunk is a group, a block of rows and a share of the panels."""

    rows: int
    steps: int  # words in a row
    columns: int  # of one group
    weights: Address
    panel_bytes: int
    out: Address
    out_stride: int
    epilogue: Epilogue
    row_block: int
    panel_share: int
    panel_block: int  # that stay in the cache while the rows pass by
