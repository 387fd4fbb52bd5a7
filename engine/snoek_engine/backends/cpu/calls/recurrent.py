"""Recurrent layers."""

from enum import IntEnum
from typing import NamedTuple

from snoek_engine.backends.cpu.calls import Address, Matrix


class Cell(IntEnum):
    LSTM = 0
    GRU = 1  # which resets the hidden state before multiplying it
    GRU_RESET_AFTER = 2
    TANH = 3
    RELU = 4


class Recur(NamedTuple):
    """One direction, through all of time. A chunk is a block of the batch."""

    cell: int
    driven: Matrix  # [steps][batch] of what the inputs and the biases add to the gates
    out: Matrix  # [steps][batch] of hidden states
    weights: Address  # of the gates, but for a GRU's last
    last_weights: Address
    last_bias: Address  # which GRU_RESET_AFTER resets too
    state: Address  # the hidden one, updated in place
    cells: Address  # an LSTM's, likewise
    lengths: Address  # int32, and not to be trusted
    steps: int
    batch: int
    block: int
    hidden: int
    backwards: int
