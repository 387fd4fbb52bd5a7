"""Starts calls on a gRPC channel. Each gives an `Attempt` at once, and its outcome comes later."""

import os
import threading
import weakref
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import grpc
from google.protobuf.message import Message

from snoek_client import piecewise
from snoek_client.errors import CLOSED, error_of
from snoek_client.joined import JoinedStream
from snoek_client.request import Request
from snoek_client.waiting import Deadline, Slot, Waiter
from snoek_proto import SnoekError
from snoek_proto import messages as pb

Tls = bool | str | os.PathLike[str] | grpc.ChannelCredentials
Attempt = tuple[Slot, Callable[[], object]]  # where its outcome arrives, and how to withdraw it

_METHODS = {
    method.name: (f"/{service.full_name}/{method.name}", getattr(pb, method.output_type.name))
    for service in pb.DESCRIPTOR.services_by_name.values()
    for method in service.methods
}
_OPTIONS = [
    ("grpc.max_receive_message_length", -1),  # the default would refuse replies over 4 MiB
    # By default the pauses between attempts to connect grow to two minutes, for all channels alike.
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 500),
    ("grpc.use_local_subchannel_pool", 1),
    # Or a call to a machine that has vanished would wait for ever.
    ("grpc.keepalive_time_ms", 30_000),
    ("grpc.http2.max_pings_without_data", 0),
]


class Channel:
    def __init__(self, address: str, api_key: str | None, tls: Tls, waiter: Waiter) -> None:
        if address.startswith(("http://", "https://")):
            raise ValueError(
                f"The address needs to be HOST:PORT of the gRPC port, got {address!r}."
            )
        if api_key and not (api_key.isascii() and api_key.isprintable()):
            raise ValueError("The key may hold only printable ASCII. Does it end in a newline?")
        self._metadata = (("authorization", f"Bearer {api_key}"),) if api_key else None
        if tls is False:
            self._channel = grpc.insecure_channel(address, _OPTIONS)
        else:
            self._channel = grpc.secure_channel(address, _credentials(tls), _OPTIONS)
        self.waiter, self._process = waiter, os.getpid()
        self.closed = False
        self._lock = threading.RLock()  # the collector may withdraw a call while it is held
        self._stream: JoinedStream | None = None
        self._shared: dict[tuple[str, bytes], tuple[Any, set[Slot]]] = {}
        self._finalizer: weakref.finalize[[], Channel] = weakref.finalize(self, lambda: None)

    def infer(self, request: Request, deadline: Deadline) -> Attempt:
        slot = self.waiter.slot()
        if request.contents is None:
            return slot, self._in_pieces(request, deadline, slot)
        stream = self._stream
        while stream is None or (id := stream.send(request, deadline.seconds, slot)) is None:
            stream = self._stream_after(stream)
        return slot, partial(stream.withdraw, id)

    def call(self, method: str, message: Message, deadline: Deadline) -> Attempt:
        wire = message.SerializeToString()
        with self._lock:
            call = self._unary(method, wire, deadline.left())
        return self._slot_for(call), call.cancel

    def ask(self, method: str, message: Message) -> Attempt:
        """A call that changes nothing, so that all who ask the same at once can share it."""
        key = method, message.SerializeToString()
        with self._lock:
            self._shared = {key: x for key, x in self._shared.items() if not x[0].done()}
            if key not in self._shared:
                self._shared[key] = self._unary(*key, None), set()
            call, askers = self._shared[key]
            askers.add(slot := self._slot_for(call))

        def withdraw() -> None:
            with self._lock:
                askers.discard(slot)
                if not askers:
                    call.cancel()

        return slot, withdraw

    def close(self) -> None:
        with self._lock:
            self.closed = True
        self._channel.close()

    def _unary(self, method: str, wire: bytes, timeout: float | None) -> Any:
        self._check()
        path, reply = _METHODS[method]
        start: Any = self._channel.unary_unary(path, None, reply.FromString)
        return start.future(wire, timeout, self._metadata)

    def _streaming(self, method: str, timeout: float | None = None) -> Callable[[Any], Any]:
        self._check()
        start: Any = self._channel.stream_stream(_METHODS[method][0])
        return partial(start, timeout=timeout, metadata=self._metadata)

    def _slot_for(self, call: Any) -> Slot:
        slot, deliver = self.waiter.slot(), self.waiter.deliver

        def ended(call: Any) -> None:
            succeeded = call.code() is grpc.StatusCode.OK
            deliver([(slot, call.result() if succeeded else error_of(call))])

        call.add_done_callback(ended)
        return slot

    def _in_pieces(self, request: Request, deadline: Deadline, slot: Slot) -> Callable[[], object]:
        with self._lock:
            call = self._streaming("PiecewiseInfer", deadline.left())(piecewise.pieces_of(request))

        def receive() -> None:
            self.waiter.deliver([(slot, piecewise.receive(call))])

        threading.Thread(target=receive, name="snoek", daemon=True).start()
        cancel: Callable[[], object] = call.cancel
        return cancel

    def _stream_after(self, ended: JoinedStream | None) -> JoinedStream:
        with self._lock:
            if self._stream is None or self._stream is ended:
                self._stream = JoinedStream(self._streaming("JoinedInfer"), self.waiter)
                # Its threads would keep the connection of a client that was dropped unclosed.
                self._finalizer.detach()
                self._finalizer = weakref.finalize(self, self._stream.stop_sending)
            return self._stream

    def _check(self) -> None:
        if self.closed:
            raise SnoekError(CLOSED)
        if os.getpid() != self._process:
            raise SnoekError("A client does not survive a fork. Make one in each process.")


def _credentials(tls: Tls) -> grpc.ChannelCredentials:
    if isinstance(tls, grpc.ChannelCredentials):
        return tls
    return grpc.ssl_channel_credentials(None if isinstance(tls, bool) else Path(tls).read_bytes())
