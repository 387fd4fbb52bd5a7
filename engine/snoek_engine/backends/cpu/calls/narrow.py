"""Products with very few columns."""

from typing import NamedTuple

from snoek_engine.backends.cpu.calls import Address, Epilogue, Images


class Narrow(NamedTuple):
    """A convolution of padded images to a few channels. A chunk is a block of pixels in a line."""

    source: Address
    image_stride: int
    y_stride: int
    x_stride: int
    taps_y: int
    taps_x: int
    tap_y_stride: int
    tap_x_stride: int
    depth: int  # of a tap
    weights: Address  # [columns][taps][depth]
    columns: int
    target: Images
    epilogue: Epilogue
    block: int
