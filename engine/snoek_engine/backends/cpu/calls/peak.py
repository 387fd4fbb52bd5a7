"""The processor's highest rate, to judge other kernels by."""

from typing import NamedTuple

from snoek_engine.backends.cpu.calls import Address


class Peak(NamedTuple):
    """Each round is ROWS * PANEL multiply-adds, on registers alone."""

    values: Address  # ROWS * PANEL of them
    rounds: int
