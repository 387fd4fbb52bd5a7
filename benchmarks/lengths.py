"""Requests whose lengths change from call to call, cut from a model's stored samples."""

import numpy as np

from benchmarks.engines import Feed
from benchmarks.timing import VARIANTS

MASK, LENGTHS = "attention_mask", "input_lengths"
SINGLES = 8
SHORTER = 7  # tokens, from one long document to the next


def with_changing_lengths(stored: dict[str, Feed]) -> dict[str, list[Feed]]:
    """Nothing, for a model whose samples do not say where their padding is."""
    batch = stored.get("batch", {})
    if MASK not in batch and LENGTHS not in batch:
        return {}
    rng, rows = np.random.default_rng(0), len(_lengths(batch))
    draws: dict[int, Feed] = {}
    for drawn in [np.arange(rows), *rng.integers(rows, size=(100, rows))]:
        draws.setdefault(_lengths(batch)[drawn].max(), _cut(batch, drawn))
    found = {
        "single": [_cut(batch, [row]) for row in range(min(rows, SINGLES))],
        "batch": [*draws.values()][:VARIANTS],
    }
    if long := stored.get("long"):
        ends = _lengths(long)[0] - SHORTER * np.arange(VARIANTS)
        found["long"] = [{name: x[:, :end].copy() for name, x in long.items()} for end in ends]
    return found


def _lengths(feed: Feed) -> np.ndarray:
    return feed[MASK].sum(axis=1) if MASK in feed else feed[LENGTHS]


def _cut(feed: Feed, rows: list[int] | np.ndarray) -> Feed:
    """These rows, padded to the longest of them."""
    longest = _lengths(feed)[rows].max()
    cut = {name: x[rows, :longest] if x.ndim == 2 else x for name, x in feed.items()}
    return cut | ({LENGTHS: feed[LENGTHS][rows]} if LENGTHS in feed else {})
