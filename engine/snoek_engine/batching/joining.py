"""Join requests into one set of inputs, and give each its own share of the outputs."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise, repeat
from typing import Any

import numpy as np

from snoek_engine.batching.verdict import Axes
from snoek_engine.operators import Array

Empty = Callable[[tuple[int, ...], np.dtype[Any]], Array]  # memory that suits the backend


@dataclass(slots=True, eq=False)
class Request:
    """Inputs that meet the contract, in its order."""

    arrays: Sequence[Array]
    key: Array | None  # of its random numbers
    rows: int
    form: Hashable | None  # equal for requests that can be joined; None if it must run alone
    signature: Hashable = None  # equal for requests of the same types and shapes
    size: int = 0  # in bytes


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
    columns = zip(*[request.arrays for request in requests], strict=True)
    arrays = _concatenate_all(list(columns), axes, empty)
    key = None if requests[0].key is None else np.concatenate([*map(_row_keys, requests)])
    return Request(arrays, key, sum([x.rows for x in requests]), requests[0].form)


def share_out(
    outputs: Sequence[Array], requests: Sequence[Request], axes: Axes
) -> list[Sequence[Array]]:
    """Copies, so that no caller's result keeps the whole batch in memory."""
    if len(requests) == 1:
        return [outputs]
    bounds = [0, *accumulate([request.rows for request in requests])]
    columns = [
        [part.copy() for part in _parts(x, axis, bounds)]
        for x, axis in zip(outputs, axes, strict=True)
    ]
    return [*zip(*columns, strict=True)]


def divide(request: Request, most: int, axes: Axes) -> Iterator[Request]:
    keys = None if request.key is None else _row_keys(request)
    bounds = [*range(0, request.rows, most), request.rows]
    columns = [_parts(x, axis, bounds) for x, axis in zip(request.arrays, axes, strict=True)]
    for (start, end), *arrays in zip(pairwise(bounds), *columns, strict=True):
        yield Request(arrays, None if keys is None else keys[start:end], end - start, request.form)


def reunite(parts: Sequence[Sequence[Array]], axes: Axes) -> list[Array]:
    """The outputs of a divided request."""
    return _concatenate_all(list(zip(*parts, strict=True)), axes, np.empty)


def concatenate(parts: Sequence[Array], axis: int, empty: Empty) -> Array:
    if len(parts) == 1:
        return parts[0]
    shape = list(parts[0].shape)
    shape[axis] = sum([part.shape[axis] for part in parts])
    return np.concatenate(parts, axis, out=empty(tuple(shape), parts[0].dtype))


def _concatenate_all(columns: Sequence[Sequence[Array]], axes: Axes, empty: Empty) -> list[Array]:
    pairs = zip(columns, axes, strict=True)
    return [parts[0] if axis is None else concatenate(parts, axis, empty) for parts, axis in pairs]


def _parts(array: Array, axis: int | None, bounds: Sequence[int]) -> Iterator[Array]:
    """Views between these rows. A row may be several entries, as in [rows * heads, ...]."""
    if axis is None:
        return repeat(array, len(bounds) - 1)
    each, before = array.shape[axis] // bounds[-1], (slice(None),) * axis
    if not axis:  # a plain slice is quicker
        return (array[start * each : end * each] for start, end in pairwise(bounds))
    return (array[*before, start * each : end * each] for start, end in pairwise(bounds))


def _row_keys(request: Request) -> Array:
    """The key with a part for each row, which draws the same numbers."""
    assert request.key is not None
    keys = np.repeat(request.key, request.rows, 0)
    keys[:, 1] = np.arange(request.rows)
    return keys
