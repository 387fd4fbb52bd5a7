"""CountWords in a kernel. Its input is Python's strings, so it is a step between segments."""

import ctypes
import struct
import zlib
from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from snoek_engine.backends.cpu.calls.grams import SCRATCH_PER_BYTE, CountGrams
from snoek_engine.backends.cpu.library import library
from snoek_engine.operators import Array, attributes
from snoek_engine.operators.grams import Grams
from snoek_engine.operators.limits import OBJECT_BYTES
from snoek_engine.operators.ml.tokens import Splitter
from snoek_engine.program import HostStep, Step

_ARGUMENTS = struct.Struct(f"{len(CountGrams._fields)}q")
_ONES = 2**32 - 1
_REMAINDERS = np.array([zlib.crc32(bytes([byte]), _ONES) ^ _ONES for byte in range(256)], np.int64)


def counting(step: HostStep, node: ir.Node) -> Step:
    split, grams = (attributes(node)[name] for name in ("split", "grams"))
    columns = {
        " ".join([*words, ""]).encode(): column
        for words, column in grams.columns()
        if all(isinstance(word, str) and " " not in word for word in words)
    }
    covered = split.by_spaces and columns and min(columns.values()) >= 0
    return Counting(step, split, grams, columns) if covered else step


class Counting(Step):
    """Anything unusual is left to the definition, which gives the result or the error."""

    def __init__(
        self, step: HostStep, split: Splitter, grams: Grams, columns: dict[bytes, int]
    ) -> None:
        self.inputs, self.outputs, self._step = step.inputs, step.outputs, step
        self._spaced, self._grams = split.spaced, grams
        self._kernel = library().kernel(CountGrams)
        mask = 2 ** (len(columns).bit_length() + 1) - 1
        homes = np.array([*map(zlib.crc32, columns)]) & mask
        sizes, order = np.array([*map(len, columns)]), homes.argsort()
        self._tables = (
            _REMAINDERS,
            homes[order].searchsorted(np.arange(mask + 2)),
            np.stack([sizes.cumsum() - sizes, sizes, [*columns.values()]], 1)[order],
            np.frombuffer(b"".join(columns), np.uint8),
        )
        lengths = [gram.count(b" ") for gram in columns]
        reach = min(lengths), max(lengths), min(grams.farthest, 2**62)
        addresses = [table.ctypes.data for table in self._tables]
        self._fixed = grams.width, max(split.least, 1), *reach, mask, *addresses

    def run(self, arrays: list[Any], workspace: Any) -> Sequence[Array]:
        (x,), width = arrays, self._grams.width
        try:
            texts = b"\n".join([*map(self._spaced, x.flat), b""])
        except ValueError:
            texts = b""
        if not texts or len(texts) * OBJECT_BYTES + 4 * x.size * width > workspace.limit:
            return self._step.run(arrays, workspace)
        y = np.zeros((x.size, width), np.float32)
        scratch = bytearray(texts).ljust(SCRATCH_PER_BYTE * len(texts))
        self._kernel(
            _ARGUMENTS.pack(_address(y), len(texts), *self._fixed), 0, 0, _address(scratch)
        )
        return [self._grams.weigh(y)]


def _address(memory: Any) -> int:
    return ctypes.addressof(ctypes.c_char.from_buffer(memory))  # in a third of numpy's time
