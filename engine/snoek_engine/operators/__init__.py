"""Every operator, defined once over the array namespace of its inputs."""

from snoek_engine.operators import (  # noqa: F401 (importing a family registers it)
    activations,
    casts,
    control,
    convolution,
    creation,
    elementwise,
    fused,
    indexing,
    linear,
    normalization,
    pooling,
    quantization,
    recurrent,
    reductions,
    resizing,
    sampling,
    sequences,
    shapes,
)
from snoek_engine.operators.registry import FUSED, Array, attributes, definition

__all__ = ["FUSED", "Array", "attributes", "definition"]
