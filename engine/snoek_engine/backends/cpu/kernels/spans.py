"""A chunk's part of some work."""

from typing import NamedTuple

from snoek_engine.backends.cpu.calls import Share
from snoek_engine.backends.cpu.kernels.language import inline


class Span(NamedTuple):
    first: int
    size: int


@inline
def span_of(share: Share, block: int) -> Span:
    if share.blocks == 1:
        return Span(0, share.size)
    first = share.size * block // share.blocks
    return Span(first, share.size * (block + 1) // share.blocks - first)
