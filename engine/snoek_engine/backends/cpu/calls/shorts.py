"""Float layers as products of 16-bit integers, for `precision="fast"`.

Rows and columns are cut into runs, which are scaled so that none exceeds a fixed length. No sum
over a run is larger than the product of those lengths, so none can overflow.
"""

from typing import NamedTuple

from snoek_engine.backends.cpu.calls import Address
from snoek_engine.backends.cpu.calls.product import Patches
from snoek_engine.backends.cpu.integer_layout import Layer

RUN = 256  # values of a row that share a scale. Shorter runs keep more digits, and take longer.
# Rounding lengthens a run by at most 8, and (32750 + 8) * (65500 + 8) < 2^31.
ROW_LENGTH, COLUMN_LENGTH = 32_750, 65_500
SHRINK = 2.0**-24  # of sums, so that they overflow float32 only if the result does


class ShortProduct(NamedTuple):
    """A panel's header is the scale of each column, over SHRINK."""

    layer: Layer
    a: Address
    patches: Patches
    depth: int  # of each tap
    balance: Address  # for each value of a row, a factor that its weights have given up
