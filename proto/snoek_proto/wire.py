"""Large fields of bytes, written and read beside protobuf, which copies each two or three times.

A message is its fields, one after another and in any order. So such a field can be appended to a
serialized message, or taken out of one.
"""

from collections.abc import Iterable

from snoek_proto.errors import InvalidInput

_WITH_LENGTH = 2  # the wire type of bytes, strings and messages
_MAX_FIELDS = 4096  # far more than a request of 256 inputs and outputs has


def appended(message: bytes, number: int, values: Iterable[memoryview]) -> bytes:
    """A serialized message with more values of its field of this number."""
    parts: list[bytes | memoryview] = [message]
    for value in values:
        parts += _varint(number << 3 | _WITH_LENGTH), _varint(len(value)), value
    return b"".join(parts)


def taken_out(message: bytes, number: int) -> tuple[bytes, list[memoryview]] | None:
    """The message without that field, and views of its values. None leaves it to protobuf."""
    view, end = memoryview(message), 0
    others: list[memoryview] = []
    values: list[memoryview] = []
    while end < len(view):
        if len(others) + len(values) == _MAX_FIELDS:
            raise InvalidInput(f"The message has more than {_MAX_FIELDS} fields.")
        first = end
        tag, end = _read_varint(view, end)
        size, start = _read_varint(view, end)
        if tag & 7 != _WITH_LENGTH or (end := start + size) > len(view):
            return None
        if tag >> 3 == number:
            values.append(view[start:end])
        else:
            others.append(view[first:end])
    return b"".join(others), values


def _varint(number: int) -> bytes:
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + _varint(number >> 7)


def _read_varint(view: memoryview, start: int) -> tuple[int, int]:
    """The number and where it ends, which is past the view if it is damaged."""
    number = 0
    for index, byte in enumerate(view[start : start + 5]):
        number |= (byte & 127) << 7 * index
        if byte < 128:
            return number, start + index + 1
    return 0, len(view) + 1
