"""Recurrent layers."""

from typing import NamedTuple

from snoek_engine.backends.cpu.calls import Address


class Lstm(NamedTuple):
    """One direction, through all of time."""

    driven: Address  # [steps][batch][4 * hidden]: what the inputs and the biases add to the gates
    weights: Address
    initial: Address  # the hidden state
    cells: Address  # updated in place
    out: Address
    out_stride: int  # between steps
    steps: int
    batch: int
    hidden: int
    backwards: int
