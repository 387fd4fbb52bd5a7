"""Made-up inputs, for trying a model out."""

import math
import sys

import numpy as np

from snoek_engine.operators import Array
from snoek_proto import InvalidInput, TensorInfo, TensorsInfo


def sample_inputs(
    contract: TensorsInfo, batch: int = 1, length: int = 1, seed: int = 0, limit: int = sys.maxsize
) -> dict[str, Array]:
    """A variable first axis is `batch` long, and any other variable one `length`."""
    rng = np.random.default_rng(seed)
    leading = {info.shape[0] for info in contract if info.shape} - {None}

    def sample(info: TensorInfo) -> Array:
        shape = [
            size if isinstance(size, int) else batch if not axis or size in leading else length
            for axis, size in enumerate(info.shape or ())
        ]
        dtype = info.datatype.numpy
        if math.prod(shape) * dtype.itemsize > limit:
            raise InvalidInput(f"Input {info.name!r} of shape {shape} is over {limit:,} bytes.")
        if dtype.hasobject:
            return np.full(shape, b"1", dtype)
        # Ones suit masks, indices and lengths alike.
        return np.asarray(rng.random(shape) if dtype.kind == "f" else np.ones(shape, dtype), dtype)

    return {str(info.name): sample(info) for info in contract}
