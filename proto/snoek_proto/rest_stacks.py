"""Read and write many small requests at once, where they differ only in their ids and numbers.

For a small tensor, numpy's and Python's cost is all in the calls. So a stack's first request is
decoded as any other is, and the rest are only shown to be like it.
"""

import struct
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, repeat, starmap
from typing import Any, Generic, TypeVar

import msgspec
import numpy as np
import orjson

from snoek_proto.contracts import TensorsInfo
from snoek_proto.header import header_of
from snoek_proto.inference import Array, InferReply, InferRequest
from snoek_proto.raw import to_raw
from snoek_proto.rest_codec import Buffer, decode_request, lay_out, parse_numbers, split
from snoek_proto.values import each_to_json

Source = TypeVar("Source", bound=tuple[Any, ...])  # a body, its JSON length, and what else suits

_NO_BYTES: Buffer = b""
_GAP = b"\0"  # JSON holds none
_serialize = msgspec.msgpack.Encoder().encode  # to compare; unlike ==, it tells 1 from true


class Stack(Generic[Source]):
    def __init__(self, rows: list[list[Any]], contract: TensorsInfo) -> None:
        self._contract = contract
        sources, self.ids, self._binaries, *self._columns = zip(*rows, strict=True)
        self.sources: Sequence[Source] = sources

    def read(self) -> tuple[InferRequest, dict[str, Array]] | None:
        """The first request and everyone's inputs, or None if each must be decoded alone."""
        count, stacked, used = len(self.sources), {}, 0
        if count == 1 or len({*map(len, self._binaries)}) > 1:
            return None
        try:
            like = decode_request(self.sources[0][0], self.sources[0][1], self._contract)
            for (name, array), column in zip(like.inputs.items(), self._columns, strict=True):
                if (packer := header_of(name, array.dtype, array.shape).packer) is None:
                    return None
                if column[0] is not None:
                    raw = b"".join(starmap(packer.pack, _flattened(column)))
                elif column.count(None) == count:
                    start, used = used, used + array.nbytes
                    raw = b"".join([binary[start:used] for binary in self._binaries])
                else:
                    return None
                stacked[name] = np.ndarray((count, *array.shape), array.dtype, raw)
        except (OverflowError, TypeError, ValueError, struct.error):
            return None
        return like, stacked

    def divide(self, reply: InferReply) -> Iterator[InferReply]:
        for place, id in enumerate(self.ids):
            outputs = {name: x[place, ...] for name, x in reply.outputs.items()}
            yield InferReply(reply.model_name, reply.model_version, outputs, id or "")

    def write(
        self, reply: InferReply, like: InferRequest
    ) -> Iterator[tuple[bytes, Sequence[memoryview]]]:
        """What `encode_reply` gives for each of the divided replies."""
        first, texts, raws = next(self.divide(reply)), [], []
        for name, stacked in reply.outputs.items():
            header = header_of(name, stacked.dtype, stacked.shape[1:])
            if like.wants_binary(name):
                raw, size = to_raw(header, stacked), header.size * stacked.itemsize
                raws.append([raw[x * size : (x + 1) * size] for x in range(len(stacked))])
            else:
                texts.append(each_to_json(header, stacked, like.plain))
        text, _ = lay_out(first, like, _GAP, lambda *_: _GAP)
        form = text.replace(b"%", b"%%").replace(_GAP, b"%b")
        ids = [orjson.dumps(id) if id else b'""' for id in self.ids]
        filled = map(form.__mod__, zip(ids, *texts, strict=True))
        return zip(filled, zip(*raws, strict=True) if raws else repeat(()), strict=False)


def sort_into_stacks(sources: Sequence[Source], contract: TensorsInfo) -> list[Stack[Source]]:
    """Every request is in one stack, if need be alone."""
    stacks: dict[bytes | int, list[list[Any]]] = defaultdict(list)
    for source in sources:
        try:
            text, binary = source[0], _NO_BYTES
            if source[1] is not None:
                text, binary = split(text, source[1])
            message: Any = parse_numbers(text)
            row, tensors, message.id = [source, message.id, binary], message.inputs, None
            if type(tensors) is list:
                for tensor in tensors:
                    row.append(tensor.data)
                    tensor.data = None
            else:
                row += tensors.values()
                message.inputs = {name: len(data) for name, data in tensors.items()}
            stacks[_serialize(message)].append(row)
        except (msgspec.MsgspecError, OverflowError, RecursionError, ValueError):
            stacks[len(stacks)].append([source, None, b""])
    return [Stack(rows, contract) for rows in stacks.values()]


def _flattened(column: Sequence[Any]) -> Iterable[Iterable[Any]]:
    """Each request's numbers. Packing counts them, and refuses any list that is left among them."""
    if not (column[0] and isinstance(column[0][0], list)):
        return column
    if len({*map(len, column)}) > 1 or len({*map(len, chain.from_iterable(column))}) > 1:
        raise ValueError("They are not nested alike.")
    return map(chain.from_iterable, column)
