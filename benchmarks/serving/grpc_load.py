"""Small gRPC calls in a closed loop. grpcio's own client is too slow to keep a server busy."""

import selectors
import socket
import struct
from collections.abc import Sequence
from contextlib import ExitStack
from itertools import cycle
from time import perf_counter

import numpy as np

from benchmarks.serving.http_load import Feed, Result
from snoek_proto import grpc_codec
from snoek_proto.messages import ModelInferResponse, ModelStreamInferResponse

DATA, HEADERS, RESET, SETTINGS, PING, WINDOW_UPDATE = 0, 1, 3, 4, 6, 8
END_STREAM = ACK = 1
END_HEADERS, INITIAL_WINDOW = 4, 4
WINDOW = 2**30  # more than a run receives. One small call at a time never fills the server's


def message(feed: Feed) -> bytes:
    wire = grpc_codec.encode_request("model", "", feed).SerializeToString()
    return struct.pack(">BI", 0, len(wire)) + wire


def _frame(kind: int, flags: int, stream: int, payload: bytes = b"") -> bytes:
    return struct.pack(">IBI", len(payload) << 8 | kind, flags, stream) + payload


class Connection:
    """Just enough HTTP/2 for one call at a time: unary, or on one lasting stream."""

    def __init__(self, port: int, streaming: bool) -> None:
        method = "ModelStreamInfer" if streaming else "ModelInfer"
        fields = {
            b":method": b"POST",
            b":scheme": b"http",
            b":path": f"/{grpc_codec.SERVICE}/{method}".encode(),
            b":authority": b"localhost",
            b"content-type": b"application/grpc",
            b"te": b"trailers",
        }
        # The first call puts the fields in HPACK's table, and later ones give their places.
        self._fields = b"".join(b"\x40%c%b%c%b" % (len(k), k, len(v), v) for k, v in fields.items())
        self._places = bytes(0x80 | 62 + i for i in reversed(range(len(fields))))
        self._streaming, self._stream, self._open = streaming, -1, False
        self._unread, self._reply = bytearray(), bytearray()
        self.started = 0.0
        self.socket = socket.create_connection(("127.0.0.1", port))
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.socket.sendall(
            b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"
            + _frame(SETTINGS, 0, 0, struct.pack(">HI", INITIAL_WINDOW, WINDOW))
            + _frame(WINDOW_UPDATE, 0, 0, struct.pack(">I", WINDOW))
        )

    def send(self, request: bytes) -> None:
        self.started, opening = perf_counter(), b""
        self._reply.clear()
        if not self._open:
            self._stream, self._open = self._stream + 2, True
            opening = _frame(HEADERS, END_HEADERS, self._stream, self._fields)
            self._fields = self._places
        flags = 0 if self._streaming else END_STREAM
        self.socket.sendall(opening + _frame(DATA, flags, self._stream, request))

    def receive(self) -> ModelInferResponse | None:
        """Read once. Gives the reply if it is whole, and raises if the call failed."""
        if not (data := self.socket.recv(2**16)):
            raise ConnectionError("The server closed the connection.")
        self._unread += data
        while len(self._unread) >= 9:
            word, flags, stream = struct.unpack_from(">IBI", self._unread)
            if len(self._unread) < (end := 9 + (word >> 8)):
                break
            kind, payload = word & 0xFF, bytes(self._unread[9:end])
            del self._unread[:end]
            if kind in (PING, SETTINGS) and not flags & ACK:
                self.socket.sendall(_frame(kind, ACK, 0, payload if kind == PING else b""))
            elif stream == self._stream and kind in (DATA, HEADERS, RESET):
                self._reply += payload if kind == DATA else b""
                self._open &= kind != RESET and not flags & END_STREAM
        whole = len(self._reply) == 5 + int.from_bytes(self._reply[1:5])
        if self._open and not (self._streaming and whole):
            return None
        wire = bytes(self._reply[5:])
        if self._streaming:
            reply = ModelStreamInferResponse.FromString(wire).infer_response
        else:
            reply = ModelInferResponse.FromString(wire)
        if not reply.outputs:
            raise ConnectionError("A gRPC call failed.")
        return reply

    def ask(self, request: bytes) -> np.ndarray:
        """The first output, flat. It must be float32."""
        self.send(request)
        while (reply := self.receive()) is None:
            pass
        if reply.raw_output_contents:
            return np.frombuffer(reply.raw_output_contents[0], np.float32)
        return np.array(reply.outputs[0].contents.fp32_contents)


def closed_loop(
    port: int, streaming: bool, messages: Sequence[bytes], connections: int, seconds: int
) -> Result:
    turns, latencies = cycle(messages), []
    with selectors.DefaultSelector() as selector, ExitStack() as stack:
        for _ in range(connections):
            connection = Connection(port, streaming)
            selector.register(
                stack.enter_context(connection.socket), selectors.EVENT_READ, connection
            )
            connection.send(next(turns))
        end = perf_counter() + seconds
        while perf_counter() < end:
            for key, _ in selector.select(0.01):
                if key.data.receive() is not None:
                    latencies.append(perf_counter() - key.data.started)
                    key.data.send(next(turns))
    return Result(len(latencies) / seconds, *1000 * np.quantile(latencies, [0.5, 0.99]))
