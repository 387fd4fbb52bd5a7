"""Answer the usual request for inference straight from its connection, with no task and no ASGI.

The usual request comes alone on a connection that stays open, uncompressed, with a known and modest
length. Every other byte goes to uvicorn, and so to the ordinary route, which answers alike.
"""

import asyncio
import re
import time
from collections.abc import Mapping
from functools import lru_cache
from typing import Any, NamedTuple
from urllib.parse import unquote

import httptools
from uvicorn.protocols.http.httptools_impl import STATUS_LINE, HttpToolsProtocol

from snoek_proto.inference import InferReply, InferRequest
from snoek_proto.rest_codec import JSON_LENGTH_HEADER, decode_request, encode_reply, reply_headers
from snoek_server.http_body import MODEST_BYTES, Bodies, binary_size, is_modest
from snoek_server.rest_api import failure_response
from snoek_server.service import Service, Work

_ROUTE = re.compile(r"/v2/models/([^/]+)(?:/versions/([^/]+))?/infer")
_UNUSUAL_HEADERS = {"content-encoding", "expect", "transfer-encoding", "upgrade"}
_MAX_HEAD_BYTES = 4096
_HEADS_KEPT = 1024  # a client's heads differ in little but their length


class _Head(NamedTuple):
    model: str
    version: str
    body_size: int
    binary_size: int
    json_length: str | None


class FastPath(HttpToolsProtocol):
    # Python shares its fast layout only between objects of up to 30 attributes.
    __slots__ = (
        "_answered",
        "_bodies",
        "_closing",
        "_held",
        "_missing",
        "_parsing",
        "_request",
        "_service",
        "_work",
    )

    def __init__(self, service: Service, bodies: Bodies, **arguments: Any) -> None:
        super().__init__(**arguments)
        self._service, self._bodies = service, bodies
        self._parsing = False  # uvicorn is in the middle of a message
        self._work: Work | asyncio.Task[None] | None = None  # for the request being answered
        self._request: InferRequest | None = None
        self._held: list[bytes] = []  # part of a usual request, or what came behind a whole one
        self._missing = 0  # bytes of that part
        self._answered = 0.0
        self._closing = False

    def data_received(self, data: bytes) -> None:
        if self._work is not None:
            self._held.append(data)
            self.flow.pause_reading()
            return
        if self._held:
            self._held.append(data)
            self._missing -= len(data)
            if self._missing > 0:
                return
            data = self._take_held()

        # Replies go out in order, and no faster than the caller reads them.
        busy = self._parsing or (self.cycle and not self.cycle.response_complete)
        if busy or self.flow.write_paused or not self._take(data):
            super().data_received(data)

    def on_message_begin(self) -> None:
        self._parsing = True
        super().on_message_begin()

    def on_message_complete(self) -> None:
        self._parsing = False
        super().on_message_complete()

    def connection_lost(self, exc: Exception | None) -> None:
        if self._work is not None:
            self._work.cancel()
        self._work, self._request, self._held = None, None, []
        self._unset_keepalive_if_required()
        super().connection_lost(exc)

    def shutdown(self) -> None:
        self._closing = True
        if self._work is None:
            if self._held:
                super().data_received(self._take_held())
            super().shutdown()

    def timeout_keep_alive_handler(self) -> None:
        """The timer is moved only when it fires, which spares each request two calls."""
        self.timeout_keep_alive_task = None
        if self._work is None and not self._held:
            if (left := self._answered + self.timeout_keep_alive - time.monotonic()) > 0:
                self._close_if_idle_after(left)
            else:
                super().timeout_keep_alive_handler()

    def _take(self, data: bytes) -> bool:
        """Deal with a usual request, or with the start of one."""
        text, found, body = data.partition(b"\r\n\r\n")
        if not found or len(text) > _MAX_HEAD_BYTES or (head := _usual_head(text)) is None:
            return False
        model, version, body_size, binary, json_length = head
        if (missing := body_size - len(body)) < 0:
            return False
        try:
            contract = self._service.check_room(model, version, binary)
            if missing:
                self._held, self._missing = [data], missing
            else:
                self._request = request = decode_request(body, json_length, contract)
                self._work = self._service.start(model, version, request, self._answer)
        except Exception as error:
            if missing:
                return False  # uvicorn refuses it too, and skips the rest of it
            self._answer(error)
        return True

    def _close_if_idle_after(self, seconds: float) -> None:
        self.timeout_keep_alive_task = self.loop.call_later(
            seconds, self.timeout_keep_alive_handler
        )

    def _take_held(self) -> bytes:
        held, self._held = self._held, []
        return b"".join(held)

    def _answer(self, outcome: InferReply | Exception) -> None:
        request, self._request = self._request, None
        if isinstance(outcome, Exception):
            self._refuse(outcome)
            return
        assert request is not None
        if not is_modest(outcome, request):
            self._work = asyncio.create_task(self._answer_at_length(outcome, request))
            return
        try:
            text, raws = encode_reply(outcome, request)
        except Exception as error:
            self._refuse(error)
        else:
            self._reply(text, raws)

    async def _answer_at_length(self, reply: InferReply, request: InferRequest) -> None:
        try:
            text, raws = await self._bodies.write(reply, request)
        except Exception as error:
            self._refuse(error)
        else:
            self._reply(text, raws)

    def _reply(self, text: bytes, raws: list[memoryview]) -> None:
        self._send(_reply_head(len(text), sum(map(len, raws)) if raws else None), text, raws)

    def _refuse(self, error: Exception) -> None:
        response = failure_response(error)
        self._send(_head_text(response.status_code, response.headers), bytes(response.body), [])

    def _send(self, head: bytes, text: bytes, raws: list[memoryview]) -> None:
        self._work, transport = None, self.transport
        if transport.is_closing():
            return
        end = b"connection: close\r\n\r\n" if self._closing else b"\r\n"
        if raws or len(text) > MODEST_BYTES:
            transport.writelines((head, end, text, *raws))
        else:
            transport.write(head + end + text)
        if self._closing:
            transport.close()
            return
        self._answered = time.monotonic()
        if self.timeout_keep_alive_task is None:
            self._close_if_idle_after(self.timeout_keep_alive)
        if self._held:
            self.flow.resume_reading()
            super().data_received(self._take_held())


class _HeadReader:
    """What httptools finds in a head."""

    def __init__(self, text: bytes) -> None:
        self.url = b""
        self.headers: dict[str, str] = {}
        self.usual = False
        self._parser = httptools.HttpRequestParser(self)
        try:
            self._parser.feed_data(text + b"\r\n\r\n")
        finally:
            del self._parser  # a cycle

    def on_url(self, url: bytes) -> None:
        self.url += url

    def on_header(self, name: bytes, value: bytes) -> None:
        self.headers.setdefault(
            name.lower().decode("latin-1"), value.rstrip(b" \t").decode("latin-1")
        )

    def on_headers_complete(self) -> None:
        parser = self._parser
        self.usual = (
            parser.get_http_version() == "1.1"
            and parser.should_keep_alive()
            and _UNUSUAL_HEADERS.isdisjoint(self.headers)
        )


@lru_cache(_HEADS_KEPT)
def _usual_head(text: bytes) -> _Head | None:
    if not text.startswith(b"POST /v2/models/"):
        return None
    try:
        head = _HeadReader(text)
        route = _ROUTE.fullmatch(unquote(httptools.parse_url(head.url).path.decode("ascii")))
        size = int(head.headers["content-length"])
    except (httptools.HttpParserError, httptools.HttpParserUpgrade, KeyError, ValueError):
        return None
    if route is None or not head.usual or size > MODEST_BYTES:
        return None
    json_length = head.headers.get(JSON_LENGTH_HEADER.lower())
    return _Head(route[1], route[2] or "", size, binary_size(head.headers), json_length)


@lru_cache(_HEADS_KEPT)
def _reply_head(text_size: int, binary: int | None) -> bytes:
    return _head_text(200, reply_headers(text_size, binary))


def _head_text(status: int, headers: Mapping[str, str]) -> bytes:
    lines = "".join(f"{name.lower()}: {value}\r\n" for name, value in headers.items())
    return STATUS_LINE[status] + lines.encode()
