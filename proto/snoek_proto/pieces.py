"""Raw contents in pieces, for PiecewiseInfer.

grpcio and protobuf copy a message about six times. For a large one, each copy goes to fresh pages
of memory; a piece reuses them, stays in the cache, and is sent while the next is copied.
"""

from collections import deque
from collections.abc import Iterable, Iterator

import numpy as np

from snoek_proto.errors import InvalidInput
from snoek_proto.messages import RequestPiece
from snoek_proto.wire import appended

PIECE_BYTES = 2**20


def cut(raws: Iterable[memoryview]) -> Iterator[bytes]:
    """The pieces after the first, serialized. Those of a request and a reply are alike."""
    for raw in raws:
        for start in range(0, len(raw), PIECE_BYTES):
            yield appended(b"", RequestPiece.DATA_FIELD_NUMBER, [raw[start : start + PIECE_BYTES]])


class Assembly:
    """Fills one writable buffer for each tensor. They hold garbage until nothing is `missing`."""

    def __init__(self, sizes: Iterable[int]) -> None:
        self.raws = [np.empty(size, np.uint8).data for size in sizes]
        self.missing = sum(map(len, self.raws))
        self._gaps = deque(self.raws)

    def add(self, data: bytes) -> None:
        if len(data) > self.missing:
            raise InvalidInput(f"The pieces need {self.missing} more bytes, got {len(data)}.")
        self.missing -= len(data)
        rest = memoryview(data)
        while rest:
            gap = self._gaps.popleft()
            size = min(len(gap), len(rest))
            gap[:size], rest = rest[:size], rest[size:]
            if size < len(gap):
                self._gaps.appendleft(gap[size:])


# glibc hands freed memory back to the kernel until it has seen a larger block freed, and each piece
# would then fault its pages in again. This block is never touched, and is freed at once.
np.empty(2**24, np.uint8)
