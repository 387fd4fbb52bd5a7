"""Splitting text into tokens, for scikit-learn's vectorisers."""

import re

import numpy as np

from snoek_engine.operators.arguments import each
from snoek_engine.operators.limits import OBJECT_BYTES
from snoek_engine.operators.registry import FUSED, Array, dims, operator
from snoek_engine.operators.strings import check_room


@operator("Tokens", domain=FUSED, host=True, shapes=lambda node: [[*dims(node), None]])
def tokens(x: Array, /, *, pattern: re.Pattern[str], least: int, padding: str) -> Array:
    """The matches of `least` characters or more in each string, along a new last axis."""
    check_room(each(len, x, np.int64) * OBJECT_BYTES // 2)
    found = each(lambda text: [t for t in pattern.findall(text) if len(t) >= least], x)
    counts = each(len, found, np.int64)
    y = np.full((*x.shape, counts.max(initial=0)), padding, object)
    y[np.arange(y.shape[-1]) < counts[..., None]] = [token for row in found.flat for token in row]
    return y
