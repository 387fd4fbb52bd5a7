"""What both ends of JoinedInfer share.

A field of a protobuf message costs more to read or write than a small model costs to run. So calls
whose tensors have the same layout travel as a group, which describes them once.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from snoek_proto.errors import InvalidInput
from snoek_proto.header import TensorHeader
from snoek_proto.inference import Array
from snoek_proto.raw import from_raw

MAX_CALLS = 1024  # in one message, so that reading it holds the server's loop only briefly
MESSAGE_BYTES = 2**20  # past which a sender adds no more calls to a message

Layout = tuple[tuple[str, np.dtype[Any], tuple[int, ...]], ...]


def layout_of(tensors: Mapping[str, Array]) -> Layout:
    layout: Layout = ()
    for name, array in tensors.items():  # for a few, quicker than a comprehension
        layout += ((name, array.dtype, array.shape),)
    return layout


def read_group(
    headers: Sequence[TensorHeader], raws: Sequence[Any], calls: int
) -> list[dict[str, Array] | InvalidInput]:
    """Each call's tensors, or what is wrong with them. Arrays are views of the raw contents."""
    count = len(headers)
    if len(raws) != calls * count:
        raise InvalidInput(
            f"Raw contents need one entry for each of the {count} tensors of {calls} calls, "
            f"got {len(raws)}."
        )
    tensors: list[Any] = [{} for _ in range(calls)]
    try:
        for index, header in enumerate(headers):
            for named, array in zip(tensors, _read_column(header, raws[index::count]), strict=True):
                named[header.name] = array
    except InvalidInput:
        return [_read_call(headers, raws[x * count : (x + 1) * count]) for x in range(calls)]
    return tensors


def read_stack(
    headers: Sequence[TensorHeader], raws: Sequence[bytes], calls: int
) -> dict[str, Array] | None:
    """Each tensor, with a first axis for the calls. None leaves them to `read_group`."""
    stacked = {}
    for index, header in enumerate(headers):
        column = raws[index :: len(headers)]
        if len(raws) != calls * len(headers) or not _are_plain(header, column):
            return None
        stacked[header.name] = np.ndarray((calls, *header.shape), header.dtype, b"".join(column))
    return stacked


def _are_plain(header: TensorHeader, raws: Sequence[Any]) -> bool:
    """Whether they are numbers of the right size, which is all there is to check of numbers."""
    dtype = header.dtype
    return dtype.kind in "iuf" and set(map(len, raws)) == {header.size * dtype.itemsize}


def _read_column(header: TensorHeader, raws: Sequence[Any]) -> list[Array]:
    shape, dtype = header.shape, header.dtype
    if _are_plain(header, raws):
        return [np.ndarray(shape, dtype, raw) for raw in raws]
    return [from_raw(header, raw) for raw in raws]


def _read_call(
    headers: Sequence[TensorHeader], raws: Sequence[Any]
) -> dict[str, Array] | InvalidInput:
    try:
        return {x.name: from_raw(x, raw) for x, raw in zip(headers, raws, strict=True)}
    except InvalidInput as error:
        return InvalidInput(*error.args)  # without the frames, which hold the whole group
