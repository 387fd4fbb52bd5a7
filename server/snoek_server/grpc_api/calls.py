"""What every gRPC method does: read a message, and report a failure."""

from collections.abc import Awaitable, Callable
from typing import Any, TypeAlias, TypeVar

import grpc
from google.protobuf.message import DecodeError, Message

from snoek_proto import InvalidInput
from snoek_proto import messages as pb
from snoek_proto.grpc_codec import REFUSED
from snoek_proto.wire import taken_out
from snoek_server.failures import explain

Context: TypeAlias = "grpc.aio.ServicerContext[bytes, bytes]"
Method: TypeAlias = "grpc.RpcMethodHandler[Any, Any]"
Request = TypeVar("Request", bound=Message)

_SMALL_BYTES = 2**16


def parse(kind: type[Request], wire: bytes) -> Request:
    try:
        return kind.FromString(wire)
    except DecodeError:
        raise InvalidInput(f"The message is not a valid {kind.__name__}.") from None


def fail(context: Context, error: Exception) -> None:
    status, message = explain(error)
    context.set_code(status.grpc)  # the error that `abort` raises would keep the request
    context.set_details(message)
    if status.grpc is grpc.StatusCode.UNAVAILABLE:
        context.set_trailing_metadata([REFUSED])


def parse_request(wire: bytes) -> tuple[pb.ModelInferRequest, list[memoryview] | None]:
    """A request, and its raw contents if they are large enough to be worth leaving in place."""
    field = pb.ModelInferRequest.RAW_INPUT_CONTENTS_FIELD_NUMBER
    if len(wire) > _SMALL_BYTES and (parts := taken_out(wire, field)):
        return parse(pb.ModelInferRequest, parts[0]), parts[1]
    return parse(pb.ModelInferRequest, wire), None


def unary(kind: type[Request], answer: Callable[[Request], Awaitable[Message]]) -> Method:
    async def serialized(wire: bytes, _: Context) -> bytes:
        return (await answer(parse(kind, wire))).SerializeToString()

    return unary_bytes(serialized)


def unary_bytes(answer: Callable[[bytes, Context], Awaitable[bytes]]) -> Method:
    async def handle(wire: bytes, context: Context) -> bytes:
        try:
            return await answer(wire, context)
        except Exception as error:
            fail(context, error)
            return b""

    return grpc.unary_unary_rpc_method_handler(handle)
