"""Join requests into one set of inputs, and give each its own share of the outputs."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from snoek_engine.batching.verdict import Axes
from snoek_engine.operators import Array

Empty = Callable[[tuple[int, ...], np.dtype[Any]], Array]  # memory that suits the backend


@dataclass(frozen=True, slots=True, eq=False)
class Request:
    """Inputs that meet the contract, in its order."""

    arrays: Sequence[Array]
    key: Array | None  # of its random numbers
    rows: int
    form: Hashable | None  # equal for requests that can be joined; None if it must run alone


def request_of(arrays: Sequence[Array], key: Array | None, axes: Axes) -> Request:
    counts: set[int] = set()
    form: list[Hashable] = []
    for array, axis in zip(arrays, axes, strict=False):
        if axis is None:
            content = tuple(array.flat) if array.dtype.hasobject else array.tobytes()
            form += array.shape, content
        else:
            # An empty tensor could claim any number of rows, and a 0 means "copy" to a Reshape.
            counts.add(array.shape[axis] if array.size else 0)
            form.append(array.shape[:axis] + array.shape[axis + 1 :])
    if len(counts) != 1 or 0 in counts:
        return Request(arrays, key, 1, None)
    return Request(arrays, key, counts.pop(), tuple(form))


def join(requests: Sequence[Request], axes: Axes, empty: Empty) -> Request:
    if len(requests) == 1:
        return requests[0]
    columns = zip(*(request.arrays for request in requests), strict=True)
    arrays = _concatenate_all(list(columns), axes, empty)
    key = None if requests[0].key is None else np.concatenate([*map(_row_keys, requests)])
    return replace(requests[0], arrays=arrays, key=key, rows=sum(x.rows for x in requests))


def share_out(
    outputs: Sequence[Array], requests: Sequence[Request], axes: Axes
) -> list[Sequence[Array]]:
    """Copies, so that no caller's result keeps the whole batch in memory."""
    if len(requests) == 1:
        return [outputs]
    shares: list[Sequence[Array]] = []
    start, total = 0, sum(request.rows for request in requests)
    for request in requests:
        shares.append([x.copy() for x in _rows(outputs, axes, start, request.rows, total)])
        start += request.rows
    return shares


def divide(request: Request, most: int, axes: Axes) -> Iterator[Request]:
    keys = None if request.key is None else _row_keys(request)
    for start in range(0, request.rows, most):
        rows = min(most, request.rows - start)
        arrays = _rows(request.arrays, axes, start, rows, request.rows)
        yield Request(arrays, None if keys is None else keys[start:][:rows], rows, request.form)


def reunite(parts: Sequence[Sequence[Array]], axes: Axes) -> list[Array]:
    """The outputs of a divided request."""
    return _concatenate_all(list(zip(*parts, strict=True)), axes, np.empty)


def concatenate(parts: Sequence[Array], axis: int, empty: Empty) -> Array:
    if len(parts) == 1:
        return parts[0]
    shape = list(parts[0].shape)
    shape[axis] = sum(part.shape[axis] for part in parts)
    return np.concatenate(parts, axis, out=empty(tuple(shape), parts[0].dtype))


def _concatenate_all(columns: Sequence[Sequence[Array]], axes: Axes, empty: Empty) -> list[Array]:
    pairs = zip(columns, axes, strict=True)
    return [parts[0] if axis is None else concatenate(parts, axis, empty) for parts, axis in pairs]


def _rows(arrays: Sequence[Array], axes: Axes, start: int, rows: int, total: int) -> list[Array]:
    """A tensor may have several entries for each row, as one of [rows * heads, ...] has."""
    taken = []
    for array, axis in zip(arrays, axes, strict=True):
        if axis is not None:
            each = array.shape[axis] // total
            array = array[(slice(None),) * axis + (slice(start * each, (start + rows) * each),)]
        taken.append(array)
    return taken


def _row_keys(request: Request) -> Array:
    """The key with a part for each row, which draws the same numbers."""
    assert request.key is not None
    keys = np.repeat(request.key, request.rows, 0)
    keys[:, 1] = np.arange(request.rows)
    return keys
