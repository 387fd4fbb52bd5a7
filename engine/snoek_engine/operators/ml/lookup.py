"""Finding values among fixed keys, for the encoders."""

from itertools import count, repeat

import numpy as np

from snoek_engine.operators.registry import FUSED, Array, operator, same_shape


class Keys:
    """Numbers or strings, sorted for searching. Of equal ones, the last counts."""

    def __init__(self, keys: Array) -> None:
        self.sorted, from_end = np.unique(keys[::-1], return_index=True)
        self.count, self.positions = len(keys), len(keys) - 1 - from_end
        self.of_strings = dict(zip(keys, count())) if keys.dtype == object else None


@operator("Lookup", domain=FUSED, host=True, shapes=same_shape)
def lookup(x: Array, /, *, keys: Keys, required: bool) -> Array:
    """Each value's position among the keys, or their count if it is absent. NaN equals NaN."""
    flat = x.ravel()
    if keys.of_strings is not None:
        y = np.fromiter(map(keys.of_strings.get, flat.flat, repeat(keys.count)), np.int64, x.size)
    else:
        at = np.searchsorted(keys.sorted, flat).clip(max=len(keys.sorted) - 1)
        near = keys.sorted[at]
        found = (near == flat) | ((near != near) & (flat != flat))
        y = np.where(found, keys.positions[at], keys.count).astype(np.int64)
    if required and y.size and y[worst := y.argmax()] == keys.count:
        raise ValueError(f"{flat.item(worst)!r} is not one of the categories")
    return y.reshape(x.shape)
