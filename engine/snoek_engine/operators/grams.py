"""TfIdfVectorizer's pool of n-grams, as tables to count with."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from snoek_engine.operators.limits import check_size
from snoek_engine.operators.registry import Array

_ONE = np.float32(1)


class Grams:
    def __init__(
        self,
        *,
        max_gram_length: int,
        max_skip_count: int,
        min_gram_length: int,
        mode: str,
        ngram_counts: Sequence[int],
        ngram_indexes: Sequence[int],
        pool_int64s: Sequence[int],
        pool_strings: Sequence[str],
        weights: Sequence[float],
    ) -> None:
        self.words: Sequence[Any] = pool_strings or pool_int64s
        spans = enumerate(pairwise([*ngram_counts, len(self.words)]), 1)
        runs = {n: self.words[start:stop] for n, (start, stop) in spans if start < stop}
        whole = runs and not any(len(run) % n for n, run in runs.items())
        if not whole or sum(len(run) // n for n, run in runs.items()) != len(ngram_indexes):
            raise ValueError("ngram_indexes needs one value for each n-gram of the pool")
        self.width = max(ngram_indexes) + 1
        numbers = (column - self.width for column in ngram_indexes)  # so that only a miss is false
        tables = {
            n: dict(
                zip(run if n == 1 else zip(*[iter(run)] * n, strict=True), numbers, strict=False)
            )
            for n, run in runs.items()
        }
        self._tables = [x for x in tables.items() if min_gram_length <= x[0] <= max_gram_length]
        self.farthest, self._once = max_skip_count + 1, mode == "IDF"
        self._weights = None
        if mode != "TF" and weights:
            self._weights = np.zeros(self.width, np.float32)
            self._weights[list(ngram_indexes)] = weights

    def columns(self) -> Iterator[tuple[Any, int]]:
        """The words of each n-gram that counts, and its place in a row."""
        for length, table in self._tables:
            for gram, number in table.items():
                yield (gram,) if length == 1 else gram, number + self.width

    def count(self, rows: Iterable[list[Any]]) -> Array:
        found: list[int] = []
        counts = []
        for words in rows:
            before = len(found)
            for length, table in self._tables:
                if length == 1:
                    found += filter(None, map(table.get, words))
                    continue
                for step in range(1, min(self.farthest, (len(words) - 1) // (length - 1)) + 1):
                    shifted = [words[i:] for i in range(0, length * step, step)]
                    found += filter(None, map(table.get, zip(*shifted)))  # noqa: B905
            counts.append(len(found) - before)
            check_size(8 * len(found))
        # The numbers count back from the end of a row.
        y, cells = np.zeros((len(counts), self.width), np.float32), np.array(found, np.intp)
        if len(counts) > 1:
            cells += np.arange(self.width, y.size + 1, self.width).repeat(counts)
        np.add.at(y.ravel(), cells, _ONE)
        return self.weigh(y)

    def weigh(self, y: Array) -> Array:
        """Turn counts into the result, in place."""
        if self._once:
            np.minimum(y, 1, out=y)
        if self._weights is not None:
            y *= self._weights
        return y
