"""Operators on text. A tensor of strings is an array of Python's `str`."""

from collections.abc import Sequence
from functools import lru_cache, partial
from itertools import pairwise
from typing import Annotated, Any, Literal, NamedTuple

import numpy as np
import onnx_ir as ir
from pydantic import Field, NonNegativeInt, PositiveInt

from snoek_engine.operators.arguments import Flag, each
from snoek_engine.operators.limits import OBJECT_BYTES, check_size
from snoek_engine.operators.registry import Array, dims, operand, operator


def check_room(lengths: Array) -> None:
    """Strings lie outside their array, where the allocator's limit does not see them."""
    check_size(int(lengths.sum(dtype=float)) + lengths.size * OBJECT_BYTES)


@operator("StringConcat", host=True)
def string_concat(x: Array, y: Array, /) -> Array:
    check_room(np.add(each(len, x, np.int64), each(len, y, np.int64)))
    return np.asarray(np.add(x, y), object)


@operator("StringSplit", host=True, shapes=lambda node: [[*dims(node), None], dims(node)])
def string_split(x: Array, /, *, delimiter: str = "", maxsplit: int = -1) -> tuple[Array, Array]:
    check_room(each(len, x, np.int64) * OBJECT_BYTES // 2)  # at worst, many one-letter words
    parts = each(lambda text: text.split(delimiter or None, maxsplit) if text else [], x)
    counts = each(len, parts, np.int64)
    y = np.full((*x.shape, counts.max(initial=0)), "", object)
    y[np.arange(y.shape[-1]) < counts[..., None]] = [part for row in parts.flat for part in row]
    return y, counts


@operator("StringNormalizer", host=True, shapes=lambda node: [[*dims(node)[:-1], None]])
def string_normalizer(
    x: Array,
    /,
    *,
    case_change_action: Literal["LOWER", "UPPER", "NONE"] = "NONE",
    is_case_sensitive: Flag = 0,
    locale: Annotated[str, Field(pattern=r"^(C|en)\b|^en_|^$")] = "",
    stopwords: Sequence[str] = (),
) -> Array:
    if not x.ndim or x.shape[:-1] not in ((), (1,)):
        raise ValueError(f"the input needs shape [C] or [1, C], got {list(x.shape)}")
    check_room(each(len, x, np.int64))
    if stopwords:
        key = str if is_case_sensitive else partial(_recased, "LOWER")
        stops = set(map(key, stopwords))
        x = x[..., each(lambda word: key(word) not in stops, x, bool).ravel()]
    if not x.size:
        return np.full((1,) * x.ndim, "", object)
    return x if case_change_action == "NONE" else each(partial(_recased, case_change_action), x)


def _recased(action: str, text: str) -> str:
    """One character for one, as C's locales do it. Python would make "SS" of a sharp s."""
    change = str.lower if action == "LOWER" else str.upper
    if text.isascii():
        return change(text)
    return "".join(new if len(new := change(old)) == 1 else old for old in text)


class _Level(NamedTuple):
    """The n-grams of one length that are in the pool, or that begin longer ones."""

    keys: Array  # sorted: the place of all but the last word one level up, and the last word
    columns: Array  # of the output, or -1


def _counts_type(node: ir.Node) -> list[ir.DataType]:
    wanted = "pool_strings" if operand(node).dtype == ir.DataType.STRING else "pool_int64s"
    if {"pool_strings", "pool_int64s"} & node.attributes.keys() != {wanted}:
        raise ValueError(f"an input of {operand(node).dtype} needs attribute {wanted} alone")
    columns, weights = node.attributes["ngram_indexes"].as_ints(), node.attributes.get("weights")
    if weights and not len(weights.as_floats()) == len(columns) == len(set(columns)):
        raise ValueError("weights needs one value for each of distinct ngram_indexes")
    return [ir.DataType.FLOAT]


def _counts_shape(node: ir.Node) -> list[list[Any]]:
    return [[*dims(node)[:-1], max(node.attributes["ngram_indexes"].as_ints()) + 1]]


@operator("TfIdfVectorizer", host=True, types=_counts_type, shapes=_counts_shape)
def tf_idf_vectorizer(
    x: Array,
    /,
    *,
    max_gram_length: PositiveInt,
    max_skip_count: NonNegativeInt,
    min_gram_length: PositiveInt,
    mode: Literal["TF", "IDF", "TFIDF"],
    ngram_counts: Sequence[NonNegativeInt],
    ngram_indexes: Sequence[NonNegativeInt],
    pool_int64s: Sequence[int] = (),
    pool_strings: Sequence[str] = (),
    weights: Sequence[float] = (),
) -> Array:
    if x.ndim not in (1, 2):
        raise ValueError(f"the input needs 1 or 2 axes, got shape {list(x.shape)}")
    pool = tuple(pool_strings or pool_int64s)
    numbers, levels, width = _index(pool, tuple(ngram_counts), tuple(ngram_indexes))
    words = np.atleast_2d(each(lambda word: numbers.get(word, -1), x, np.int64))
    y = np.zeros((len(words), width), np.float32)
    for distance in range(1, min(max_skip_count + 1, words.shape[1]) + 1):
        rows, places = np.nonzero(words >= 0)
        prefixes = np.zeros_like(rows)
        for length, level in enumerate(levels[:max_gram_length], 1):
            word = words[rows, np.minimum(places, words.shape[1] - 1)]
            keys = prefixes * len(numbers) + word
            found = np.minimum(level.keys.searchsorted(keys), len(level.keys) - 1)
            known = (level.keys[found] == keys) & (word >= 0) & (places < words.shape[1])
            rows, places, prefixes = rows[known], places[known] + distance, found[known]
            if length >= min_gram_length and (length > 1 or distance == 1):
                columns = level.columns[prefixes]
                np.add.at(y, (rows[columns >= 0], columns[columns >= 0]), 1)
    if mode == "IDF":
        np.minimum(y, 1, out=y)
    if mode != "TF" and weights:
        by_column = np.zeros(width, np.float32)
        by_column[list(ngram_indexes)] = weights
        y *= by_column
    return y.reshape(*x.shape[:-1], width)


@lru_cache(8)
def _index(
    pool: tuple[Any, ...], starts: tuple[int, ...], columns: tuple[int, ...]
) -> tuple[dict[Any, int], list[_Level], int]:
    """A number for each word, the pool as a trie, and the output's width."""
    numbers = {word: number for number, word in enumerate(dict.fromkeys(pool))}
    words = np.array([numbers[word] for word in pool], np.int64)
    spans = enumerate(pairwise([*starts, len(pool)]), 1)
    grams = {n: words[start:stop].reshape(-1, n) for n, (start, stop) in spans if start < stop}
    if not grams or sum(map(len, grams.values())) != len(columns):
        raise ValueError("ngram_indexes needs one value for each n-gram of the pool")
    lengths = np.repeat(list(grams), list(map(len, grams.values())))
    prefixes, levels = np.zeros(len(lengths), np.int64), []
    for depth in range(max(grams)):
        word = np.concatenate([gram[:, depth] for n, gram in grams.items() if n > depth])
        keys, prefixes = np.unique(
            prefixes[-len(word) :] * len(numbers) + word, return_inverse=True
        )
        levels.append(_Level(keys, np.full(len(keys), -1)))
        complete = lengths == depth + 1
        levels[-1].columns[prefixes[complete[-len(word) :]]] = np.array(columns)[complete]
    return numbers, levels, max(columns) + 1
