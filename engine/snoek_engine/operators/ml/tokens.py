"""Splitting text into tokens, for scikit-learn's vectorisers."""

import re
from functools import lru_cache

import numpy as np

from snoek_engine.operators.arguments import each
from snoek_engine.operators.casts import as_text
from snoek_engine.operators.grams import Grams
from snoek_engine.operators.limits import OBJECT_BYTES, check_size
from snoek_engine.operators.registry import FUSED, Array, dims, operator
from snoek_engine.operators.strings import check_room, recased


class Splitter:
    """Finds the runs of one class of characters, after changing their case."""

    def __init__(self, pattern: re.Pattern[str], least: int, case: str = "NONE") -> None:
        self._pattern, self.least, self._case = pattern, least, case
        self._table = _spacing(pattern, case)
        self.by_spaces = self._table is not None  # whether no token can hold white space

    def spaced(self, element: object) -> bytes:
        """The tokens in UTF-8, between spaces. Some that are too short may be left in."""
        if isinstance(element, bytes) and element.isascii():
            return element.translate(self._table)
        if (text := as_text(element)).isascii():
            return text.encode().translate(self._table)
        return " ".join(self.tokens(text)).encode()

    def tokens(self, text: str) -> list[str]:
        if self._table and text.isascii():  # in a third of the time
            found = text.encode().translate(self._table).decode().split()
        else:
            found = self._pattern.findall(
                text if self._case == "NONE" else recased(self._case, text)
            )
        return found if self.least == 1 else [x for x in found if len(x) >= self.least]


@lru_cache(64)
def _spacing(pattern: re.Pattern[str], case: str) -> bytes | None:
    """Turns ASCII outside the class into spaces. None if a token can hold white space itself."""
    letters = "".join(map(chr, range(128)))
    letters = letters if case == "NONE" else recased(case, letters)
    if any(x.isspace() and pattern.match(x) for x in letters):
        return None
    return "".join(x if pattern.match(x) else " " for x in letters).ljust(256).encode()


@operator("Tokens", domain=FUSED, host=True, shapes=lambda node: [[*dims(node), None]])
def tokens(x: Array, /, *, pattern: re.Pattern[str], least: int, padding: str) -> Array:
    """The matches of `least` characters or more in each string, along a new last axis."""
    check_room(each(len, x, np.int64) * OBJECT_BYTES // 2)
    found = each(Splitter(pattern, least).tokens, x)
    counts = each(len, found, np.int64)
    y = np.full((*x.shape, counts.max(initial=0)), padding, object)
    y[np.arange(y.shape[-1]) < counts[..., None]] = [token for row in found.flat for token in row]
    return y


@operator("CountWords", domain=FUSED, host=True)
def count_words(x: Array, /, *, split: Splitter, grams: Grams, least_rows: int) -> Array:
    """Admit, StringNormalizer (which gives at least one row), Tokens and TfIdfVectorizer."""
    texts = [*map(as_text, x.flat)] or [""] * least_rows
    check_size((sum(map(len, texts)) // 2 + x.size) * OBJECT_BYTES)
    return grams.count(map(split.tokens, texts))
