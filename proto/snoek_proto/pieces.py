"""Raw contents in pieces, for PiecewiseInfer.

grpcio and protobuf copy a message about six times. For a large one, each copy goes to fresh pages
of memory; a piece reuses them, stays in the cache, and is sent while the next is copied.
"""

from collections import deque
from collections.abc import Iterable, Iterator

import numpy as np

from snoek_proto.errors import InvalidInput

PIECE_BYTES = 2**19


def cut(raws: Iterable[memoryview]) -> Iterator[bytes]:
    for raw in raws:
        for start in range(0, len(raw), PIECE_BYTES):
            yield raw[start : start + PIECE_BYTES].tobytes()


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
