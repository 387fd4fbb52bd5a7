"""Chooses kernels for nodes. What depends on shapes waits until a segment is planned."""

from snoek_engine.backends.cpu.lowering import (  # noqa: F401 (they register themselves)
    convolution,
    elementwise,
    indexing,
    products,
    recurrent,
    rows,
    sampling,
)
from snoek_engine.backends.cpu.lowering.registry import LOWERINGS

__all__ = ["LOWERINGS"]
