"""Let a gRPC call in, or refuse it, before any of its messages is read.

A method needs a key unless it is listed here, so a new one is closed from the start.
"""

import asyncio
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

import grpc

from snoek_proto import SnoekError
from snoek_proto.grpc_codec import SERVICE
from snoek_server.caller import CALLER, Caller
from snoek_server.grpc_api.calls import Context, Method, fail, read
from snoek_server.keys import Keys, Need
from snoek_server.visits import ID_HEADER, Observer

_OPEN = {
    f"/{SERVICE}/ServerLive",
    f"/{SERVICE}/ServerReady",
    "/grpc.health.v1.Health/Check",
    "/grpc.health.v1.Health/Watch",
}

_Handle = Callable[[Any, Context], Awaitable[Any]]


def need_of(path: str) -> Need:
    if path in _OPEN:
        return Need.NOTHING
    name = path.rpartition("/")[2]
    return (
        Need.ADMIN_KEY if name.startswith("Repository") and name != "RepositoryIndex" else Need.KEY
    )


class Gate(grpc.aio.ServerInterceptor):
    """Every handler is a coroutine that takes and gives bytes, and runs in this one's context."""

    def __init__(self, keys: Keys, observer: Observer | None, message_seconds: float) -> None:
        self._keys, self._observer, self._seconds = keys, observer, message_seconds

    async def intercept_service(
        self,
        continuation: Callable[[grpc.HandlerCallDetails], Awaitable[Any]],
        handler_call_details: grpc.HandlerCallDetails,
    ) -> Any:
        path, metadata = handler_call_details.method, handler_call_details.invocation_metadata
        headers = {name: text for name, text in metadata[::-1] if isinstance(text, str)}
        handle: _Handle
        try:
            CALLER.set(self._keys.admit(headers.get("authorization", ""), need_of(path)))
        except SnoekError as error:
            CALLER.set(Caller(stranger=True))
            handle, streams = partial(_refuse, error.with_traceback(None)), True
        else:
            method: Method | None = await continuation(handler_call_details)
            if method is None:
                return None
            handle, streams = self._handle_of(method), method.response_streaming
        if self._observer and path not in _OPEN:
            handle = partial(_observed, self._observer, path, headers, handle)
        # Taken as a stream, a request is not read until its handler asks.
        if streams:
            return grpc.stream_stream_rpc_method_handler(handle)
        return grpc.stream_unary_rpc_method_handler(handle)

    def _handle_of(self, method: Any) -> _Handle:
        if method.request_streaming:
            return method.stream_stream or method.stream_unary  # type: ignore[no-any-return]

        async def handle(_: object, context: Context) -> Any:
            try:
                wire = await read(context, self._seconds)
            except SnoekError as error:
                fail(context, error)
                return None if method.response_streaming else b""
            return await (method.unary_unary or method.unary_stream)(wire, context)

        return handle


async def _refuse(error: SnoekError, _: object, context: Context) -> None:
    fail(context, error)


async def _observed(
    observer: Observer,
    path: str,
    headers: dict[str, str],
    handle: _Handle,
    requests: object,
    context: Any,
) -> Any:
    caller = CALLER.get()
    if (visit := observer.grpc(path, headers, context.peer(), caller.owner)) is None:
        return await handle(requests, context)
    CALLER.set(caller._replace(visit=visit))
    code = grpc.StatusCode.UNKNOWN
    try:
        reply = await handle(requests, context)
        code = context.code() or grpc.StatusCode.OK
        context.set_trailing_metadata([*(context.trailing_metadata() or ()), (ID_HEADER, visit.id)])
        return reply
    except asyncio.CancelledError:
        code = grpc.StatusCode.CANCELLED
        raise
    finally:
        visit.end_grpc(code.name)
