"""What every gRPC method does: read a message, and report a failure."""

from collections.abc import Awaitable, Callable
from typing import Any, TypeAlias, TypeVar

import grpc
from google.protobuf.message import DecodeError, Message

from snoek_proto import InvalidInput
from snoek_proto.grpc_codec import REFUSED
from snoek_server.failures import explain

Context: TypeAlias = "grpc.aio.ServicerContext[bytes, bytes]"
Method: TypeAlias = "grpc.RpcMethodHandler[Any, Any]"
Request = TypeVar("Request", bound=Message)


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


def unary(kind: type[Request], answer: Callable[[Request], Awaitable[Message]]) -> Method:
    return timed(kind, lambda request, _: answer(request))


def timed(
    kind: type[Request], answer: Callable[[Request, float | None], Awaitable[Message]]
) -> Method:
    """A unary method that is also told the seconds until the call's deadline."""

    async def handle(wire: bytes, context: Context) -> bytes:
        try:
            return (await answer(parse(kind, wire), context.time_remaining())).SerializeToString()
        except Exception as error:
            fail(context, error)
            return b""

    return grpc.unary_unary_rpc_method_handler(handle)
