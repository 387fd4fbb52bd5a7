"""Tensors as raw bytes: little-endian and row-major. Numbers are viewed in place, not copied."""

import struct

import numpy as np

from snoek_proto.datatypes import DataType
from snoek_proto.header import TensorHeader
from snoek_proto.inference import Array

_LENGTH = struct.Struct("<I")  # precedes each element of a BYTES tensor


def from_raw(header: TensorHeader, raw: bytes | memoryview) -> Array:
    if header.datatype is DataType.BYTES:
        return np.array(_split(header, raw), dtype=object).reshape(header.shape)
    dtype = header.dtype
    if len(raw) != header.size * dtype.itemsize:
        raise header.mismatch(f"{header.size * dtype.itemsize} bytes", len(raw))
    if header.datatype is DataType.BOOL:
        highest = np.frombuffer(raw, np.uint8).max(initial=0)
        if highest > 1:
            raise header.mismatch("bytes that are 0 or 1", highest)
    return np.ndarray(header.shape, dtype, raw)


def to_raw(header: TensorHeader, array: Array) -> memoryview:
    if header.datatype is DataType.BYTES:
        return memoryview(b"".join(_prefixed(header, element) for element in array.flat))
    return array.ravel().view(np.uint8).data


def _split(header: TensorHeader, raw: bytes | memoryview) -> list[bytes]:
    elements: list[bytes] = []
    size, end = header.size, 0
    while len(elements) < size:
        start = end + _LENGTH.size
        if start > len(raw) or (end := start + _LENGTH.unpack_from(raw, end)[0]) > len(raw):
            raise header.mismatch(
                f"{size} elements, each after its length", f"{len(elements)} in {len(raw)} bytes"
            )
        elements.append(bytes(raw[start:end]))
    if end != len(raw):
        raise header.mismatch(f"{end} bytes for its {size} elements", len(raw))
    return elements


def _prefixed(header: TensorHeader, element: object) -> bytes:
    if isinstance(element, str):
        element = element.encode()
    if not isinstance(element, bytes):
        raise header.mismatch("bytes or strings", type(element).__name__)
    return _LENGTH.pack(len(element)) + element
