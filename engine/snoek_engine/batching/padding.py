"""Finds the tokens that are nobody's keys, and those that no output needs at all."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from snoek_engine.operators import Array

# A key is hidden if its mask is this far below another's. Scores that could make up for that would
# have no digit left in float32. They could make up for the -10000 of older exporters.
HIDING = 1e8
ROUNDS = 3  # of following keys to the keys that they see in turn


class Roles(NamedTuple):
    """Flags for the [rows, length] of a batch."""

    computed: Array
    keys: Array


def hides_nothing(masks: Sequence[Array]) -> bool:
    return all(x.size == 0 or float(x.max()) - float(x.min()) < HIDING for x in masks)


@np.errstate(all="ignore")
def roles_of(masks: Sequence[Array], wanted: Array) -> Roles:
    """Masks are [rows, heads, queries, keys], where any axis may be 1.

    A query whose keys are all masked alike sees them all, and so does one whose mask has a NaN.
    """
    hidden = [(x - x.max(-1, keepdims=True) < -HIDING).all(1) for x in masks]
    computed = wanted
    for _ in range(ROUNDS):
        keys = np.zeros_like(wanted)
        for flags in hidden:
            asking: Any = computed if flags.shape[1] > 1 else np.any(computed, 1, keepdims=True)
            keys |= (asking[..., None] & ~flags).any(1)
        if not (keys & ~computed).any():
            return Roles(computed, keys)
        computed = computed | keys
    return Roles(*np.ones((2, *wanted.shape), bool))
