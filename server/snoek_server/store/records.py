"""What is stored, and its bytes: one for the format's version, and then MessagePack.

docs/replicas.md describes the format. A change that an older server would misread needs a new
version, as does one to InferRequest or InferReply, which are stored by their fields. Every later
release must still read this one.
"""

import hashlib
import json
from collections.abc import Mapping
from typing import Any, TypeVar

import msgspec
from grpc import StatusCode

from snoek_proto import DataType, InvalidInput, SnoekError
from snoek_proto.header import TensorHeader
from snoek_proto.inference import CLASSES, Array, InferReply, InferRequest, TicketState
from snoek_proto.raw import from_raw, to_raw
from snoek_proto.statuses import error_for

T = TypeVar("T")

FORMAT = 1


class Failure(msgspec.Struct, frozen=True):
    code: str  # gRPC's name for it
    message: str


class Ticket(msgspec.Struct, frozen=True):
    owner: str
    form: InferRequest  # what says how to write the reply
    size: int  # that it is charged
    guessed: bool  # the contract does not tell the size of its result
    receipt: str  # the key of that record, if it has one
    sequence: str  # likewise
    state: TicketState = TicketState.QUEUED
    takeovers: int = 0
    declined: float = 0.0  # the Unix time since which replicas have been unable to take it over
    result: InferReply | None = None
    failure: Failure | None = None

    @property
    def ended(self) -> bool:
        return self.result is not None or self.failure is not None

    def reply(self) -> InferReply | None:
        """None until it has ended. Raises the error of a run that failed."""
        if self.failure is not None:
            raise error_for(StatusCode[self.failure.code], self.failure.message)
        return self.result


class Submission(msgspec.Struct, frozen=True):
    """What another replica needs to run a ticket. It is kept until the ticket has ended."""

    model: str
    version: str  # that accepted it, whichever was asked for
    identity: str  # of that version's weights
    request: InferRequest


class Receipt(msgspec.Struct, frozen=True):
    """What an idempotency key was used for."""

    ticket: str
    version: str  # that accepted it
    digest: bytes


class Sequence(msgspec.Struct, frozen=True):
    line: tuple[str, ...] = ()  # the steps that have not ended, of which only the first may run
    state: Mapping[str, Array] | None = None  # by the name of the input
    model: str = ""  # the identity of the one that made the state
    size: int = 0  # that it is charged


def digest_of(request: InferRequest) -> bytes:
    """The same for a repeated request, however its tensors were sent."""
    tensors = [(name, *_from_array(request.inputs[name])) for name in sorted(request.inputs)]
    wishes = [(name, x.get(CLASSES, 0)) for name, x in request.outputs.items()]
    described = request.id, [x[:-1] for x in tensors], wishes, dict(request.parameters)
    digest = hashlib.sha256(json.dumps(described, sort_keys=True).encode())
    for *_, raw in tensors:
        digest.update(raw)
    return digest.digest()


def encode(record: object) -> bytearray:
    wire = bytearray([FORMAT])
    try:
        _ENCODER.encode_into(record, wire, 1)
    except (OverflowError, UnicodeError) as error:
        raise InvalidInput(f"The request cannot be stored: {error}.") from None
    return wire


def decode(wire: bytes, kind: type[T]) -> T:
    what = f"The stored {kind.__name__.lower()}"
    if wire and wire[0] != FORMAT:
        raise SnoekError(
            f"{what} has format version {wire[0]}, and this server reads only version {FORMAT}. "
            "Another release of Snoek wrote it."
        )
    try:
        return msgspec.msgpack.decode(memoryview(wire)[1:], type=kind, dec_hook=_to_array)
    except msgspec.DecodeError as error:
        raise SnoekError(f"{what} is damaged: {error}.") from None


def _from_array(array: Array) -> tuple[DataType, tuple[int, ...], memoryview]:
    header = TensorHeader.of("", array)
    return header.datatype, header.shape, to_raw(header, array)


def _to_array(kind: Any, fields: Any) -> Any:
    if kind is object:  # a parameter
        return fields
    datatype, shape, raw = fields
    return from_raw(TensorHeader("", DataType(datatype), tuple(shape)), raw)


_ENCODER = msgspec.msgpack.Encoder(enc_hook=_from_array)
