"""Every operator, defined once over the array namespace of its inputs."""

from snoek_engine.operators import (  # noqa: F401 (importing a family registers it)
    activations,
    attention,
    casts,
    control,
    convolution,
    creation,
    elementwise,
    fused,
    indexing,
    integers,
    levels,
    linear,
    ml,
    normalization,
    packing,
    pooling,
    quantization,
    recurrent,
    reductions,
    regions,
    resizing,
    sampling,
    sequences,
    shapes,
    signals,
    strings,
    warping,
)
from snoek_engine.operators.registry import FUSED, Array, attributes, definition

__all__ = ["FUSED", "Array", "attributes", "definition"]
