"""Splitting text into tokens, for scikit-learn's vectorisers."""

import re
from functools import partial

import numpy as np

from snoek_engine.operators.arguments import each
from snoek_engine.operators.casts import as_text
from snoek_engine.operators.grams import Grams
from snoek_engine.operators.limits import OBJECT_BYTES, check_size
from snoek_engine.operators.registry import FUSED, Array, dims, operator
from snoek_engine.operators.strings import check_room, recased


@operator("Tokens", domain=FUSED, host=True, shapes=lambda node: [[*dims(node), None]])
def tokens(x: Array, /, *, pattern: re.Pattern[str], least: int, padding: str) -> Array:
    """The matches of `least` characters or more in each string, along a new last axis."""
    check_room(each(len, x, np.int64) * OBJECT_BYTES // 2)
    found = each(partial(_split, pattern, least), x)
    counts = each(len, found, np.int64)
    y = np.full((*x.shape, counts.max(initial=0)), padding, object)
    y[np.arange(y.shape[-1]) < counts[..., None]] = [token for row in found.flat for token in row]
    return y


@operator("CountWords", domain=FUSED, host=True)
def count_words(
    x: Array, /, *, case: str | None, pattern: re.Pattern[str], least: int, grams: Grams
) -> Array:
    """Admit, StringNormalizer if there is a `case`, Tokens and TfIdfVectorizer, on each string."""
    check_size(x.size * OBJECT_BYTES)
    texts = [*map(as_text, x.ravel().tolist())] or [""] * (case is not None)
    check_size(sum(map(len, texts)) * OBJECT_BYTES // 2)
    cased = texts if case in (None, "NONE") else map(partial(recased, case), texts)
    return grams.count(map(partial(_split, pattern, least), cased), len(texts))


def _split(pattern: re.Pattern[str], least: int, text: str) -> list[str]:
    found = pattern.findall(text)
    return found if least == 1 else [token for token in found if len(token) >= least]
