"""Float layers as products of 16-bit integers, for `precision="fast"`.

Each row and each column is scaled to a fixed length. No sum is larger than the product of those
lengths, so none can overflow.
"""

from typing import NamedTuple

from snoek_engine.backends.cpu.calls import Address
from snoek_engine.backends.cpu.calls.product import Patches
from snoek_engine.backends.cpu.integer_layout import Layer

# Rounding lengthens a vector of MOST_DEPTH values by at most 256; (32700 + 256) * 65056 < 2^31.
ROW_LENGTH, COLUMN_LENGTH, MOST_DEPTH = 32_700, 64_800, 2**18


class ShortProduct(NamedTuple):
    """A panel's header is the scale of each column."""

    layer: Layer
    a: Address
    patches: Patches
    depth: int  # of each tap
    balance: Address  # for each value of a row, a factor that its weights have given up
