"""Products that trade a quarter of their multiplications for additions."""

from typing import NamedTuple

from snoek_engine.backends.cpu.calls import Address
from snoek_engine.backends.cpu.calls.product import Matrices
from snoek_engine.backends.cpu.target import PANEL

TILE_ROWS = 5  # with two rows of weights and two broadcasts, they fill AVX2's 16 registers
STEP = 4  # values of depth: a pair, and then two that are multiplied as usual
LINE = 8  # values of depth that lie together, in a row of a tile
HEADER = 2  # rows before a block of a panel: each column's sum over pairs, and its scale
STATISTICS = 16  # values before the rows of a tile
# A row in which fewer values outweigh the rest takes no pairs, as a column might ignore just those.
FEW_VALUES = 3
SUMS = TILE_ROWS * PANEL  # scratch begins with those of one tile, and then holds the tiles


class Paired(NamedTuple):
    """A chunk is a block of rows and a block of panels."""

    matrices: Matrices  # with `b` as `PairedWeights` keeps it
    balance: Address  # a factor for each value of a row
    rows: int
    row_block: int
    panel_block: int
    line_block: int


def tile_values(lines: int) -> int:
    return STATISTICS + lines * TILE_ROWS * LINE
