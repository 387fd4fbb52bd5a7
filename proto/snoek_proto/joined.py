"""What both ends of JoinedInfer share.

A field of a protobuf message costs more to read or write than a small model costs to run. So calls
whose tensors have the same layout travel as a group, which describes them once.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np

from snoek_proto.errors import InvalidInput
from snoek_proto.inference import Array

MAX_CALLS = 1024  # in one message, so that reading it holds the server's loop only briefly
MESSAGE_BYTES = 2**20  # past which a sender adds no more calls to a message

Layout = tuple[tuple[str, np.dtype[Any], tuple[int, ...]], ...]
T = TypeVar("T")


def layout_of(tensors: Mapping[str, Array]) -> Layout:
    return tuple([(name, array.dtype, array.shape) for name, array in tensors.items()])


def each_call(raws: Sequence[T], calls: int, tensors: int) -> Iterator[tuple[T, ...]]:
    """Share out a group's raw contents."""
    if len(raws) != calls * tensors:
        raise InvalidInput(
            f"Raw contents need one entry for each of the {tensors} tensors of {calls} calls, "
            f"got {len(raws)}."
        )
    return zip(*[iter(raws)] * tensors, strict=True) if tensors else iter([()] * calls)
