"""What a message says about a tensor, apart from its elements."""

import math
import reprlib
import struct
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
import orjson

from snoek_proto.contracts import MAX_RANK
from snoek_proto.datatypes import DataType
from snoek_proto.errors import InvalidInput
from snoek_proto.inference import MAX_ELEMENTS, MAX_STRINGS, Array

_MAX_AXIS = 2**63 - 1
_KEPT = 1024  # callers repeat a few headers, and making one costs as much as a small tensor
_KEPT_NAME = 1024  # characters, so that callers cannot fill the memory


@dataclass(frozen=True)
class TensorHeader:
    name: str
    datatype: DataType
    shape: tuple[int, ...]

    @staticmethod
    def parse(name: str, datatype: str, shape: Sequence[int]) -> "TensorHeader":
        """Check a header that came over the wire."""
        if len(shape) > MAX_RANK:
            raise InvalidInput(
                f"Tensor {name!r} needs a shape of at most {MAX_RANK} axes, got {len(shape)}."
            )
        parse = _parse if len(name) <= _KEPT_NAME else _parse.__wrapped__
        return parse(name, datatype, tuple(shape))

    @staticmethod
    def of(name: str, array: Array) -> "TensorHeader":
        return header_of(name, array.dtype, array.shape)

    @cached_property
    def size(self) -> int:
        return math.prod(self.shape)

    @cached_property
    def dtype(self) -> np.dtype[Any]:
        return self.datatype.numpy

    @cached_property
    def packer(self) -> struct.Struct | None:
        """Packs its elements from Python's numbers, if it has a type of C's."""
        if self.dtype.kind not in "iuf":
            return None
        code = self.dtype.char.replace("l", "q").replace("L", "Q")  # struct's long has 32 bits
        return struct.Struct(f"<{self.size}{code}")

    @cached_property
    def json(self) -> bytes:
        """Its fields, as the members of a JSON object."""
        fields = {"name": self.name, "datatype": self.datatype, "shape": self.shape}
        return orjson.dumps(fields)[1:-1]

    def mismatch(self, expected: object, got: object) -> InvalidInput:
        """The error for elements that do not fit this header."""
        described = f"{self.name!r} ({self.datatype} {list(self.shape)})"
        return InvalidInput(f"Tensor {described} needs {expected}, got {got}.")


@lru_cache(_KEPT)
def _parse(name: str, datatype: str, shape: tuple[int, ...]) -> TensorHeader:
    if (kind := DataType.__members__.get(datatype.upper())) is None:
        known, got = ", ".join(DataType), reprlib.repr(datatype)
        raise InvalidInput(f"Tensor {name!r} needs a datatype among {known}, got {got}.")
    if not all(0 <= size <= _MAX_AXIS for size in shape):
        got = reprlib.repr(list(shape))
        raise InvalidInput(
            f"Tensor {name!r} needs a shape of sizes from 0 to 2**63 - 1, got {got}."
        )
    # An empty tensor's other sizes count too, since operators loop over them.
    most = MAX_STRINGS if kind is DataType.BYTES else MAX_ELEMENTS
    if math.prod(filter(None, shape)) > most:
        raise InvalidInput(
            f"Tensor {name!r} of type {kind} may have {most} elements, counting an axis of 0 as "
            f"1, got shape {list(shape)}."
        )
    return TensorHeader(name, kind, shape)


@lru_cache(_KEPT)
def header_of(name: str, dtype: np.dtype[Any], shape: tuple[int, ...]) -> TensorHeader:
    if (datatype := DataType.of(dtype)) is None:
        raise InvalidInput(f"Tensor {name!r} has type {dtype}, which the protocol lacks.")
    return TensorHeader(name, datatype, shape)
