"""Triton's classification extension: an output's best classes, as text, in place of its values."""

import math
import reprlib
from collections.abc import Sequence

import numpy as np

from snoek_proto import DataType, InvalidInput, TensorInfo
from snoek_proto.inference import CLASSES, Array, Parameters

# Both are worked through on the event loop.
MAX_SCORES = 2**20
MAX_CLASSES = 2**16


def classes_wanted(output: TensorInfo, wishes: Parameters) -> int:
    """0 asks for the values themselves."""
    count = wishes.get(CLASSES, 0)
    if type(count) is not int or count < 0:
        raise InvalidInput(
            f"The parameter {CLASSES!r} of output {output.name!r} needs a count of classes, "
            f"got {reprlib.repr(count)}."
        )
    if count and output.datatype is DataType.BYTES:
        raise InvalidInput(f"Classification needs numbers, and output {output.name!r} has strings.")
    return count


def classify(name: str, scores: Array, count: int, labels: Sequence[int | str]) -> Array:
    """`value:index` or `value:index:label` for each row's best, with ties in their own order."""
    leading = scores.shape[:1] if scores.ndim > 1 else ()
    if scores.ndim > 2 and scores.shape[-1] == len(labels) != math.prod(scores.shape[1:]):
        leading = scores.shape[:-1]  # as of a model that labels each token
    rows = scores.reshape(math.prod(leading), math.prod(scores.shape[len(leading) :]))
    count = min(count, rows.shape[1])
    if rows.size > MAX_SCORES or len(rows) * count > MAX_CLASSES:
        raise InvalidInput(
            f"Classification ranks up to {MAX_SCORES} values and returns up to {MAX_CLASSES} "
            f"classes. Output {name!r} would need {rows.size} and {len(rows) * count}."
        )
    whole = rows.dtype.kind in "biu"
    # Unlike negation, `~` reverses the order of every integer type. NaN comes last.
    keys = ~rows if whole else -rows.astype(np.float64)
    best = np.argsort(keys, kind="stable")[:, :count]
    values = np.take_along_axis(rows, best, 1).ravel().tolist()
    named = len(labels) == rows.shape[1]
    texts = [
        (f"{value:d}:{index}" if whole else f"{value:f}:{index}")
        + (f":{labels[index]}" if named and labels[index] != "" else "")
        for value, index in zip(values, best.ravel().tolist(), strict=True)
    ]
    return np.array([text.encode() for text in texts], object).reshape(*leading, count)
