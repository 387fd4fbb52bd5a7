"""Sizes for kernels that work through lines of pixels in their scratch."""

from snoek_engine.backends.cpu.calls import Images, Share
from snoek_engine.backends.cpu.target import LANES
from snoek_engine.backends.planned.views import View

LINE = 16  # values in a cache line


def images_of(x: View) -> Images:
    return Images(x.address, x.shape[2] if x.ndim == 4 else 1, x.shape[-1], x.shape[1])


def largest(share: Share) -> int:
    return -(-share.size // share.blocks)


def slice_for(size: int) -> int:
    """Room for a vector more, in an odd number of lines, so that slices share no cache sets."""
    return (-(-(size + LANES) // LINE) | 1) * LINE
