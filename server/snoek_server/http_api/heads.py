"""The heads of the fast path's requests and replies. They repeat, so they are kept."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import lru_cache, partial
from urllib.parse import unquote

import httptools
from uvicorn.protocols.http.httptools_impl import STATUS_LINE

from snoek_proto import SnoekError
from snoek_proto.rest_codec import JSON_LENGTH_HEADER, reply_headers
from snoek_server.access.caller import Caller
from snoek_server.http_api.body import binary_size
from snoek_server.http_api.gate import Gate
from snoek_server.in_flight import MODEST_BYTES

MAX_HEAD_BYTES = 4096
IN_BODY = "", ""  # the model of a request for embeddings

_ROUTE = re.compile(r"/v2/models/([^/]+)(?:/versions/([^/]+))?/infer|/v1/embeddings")
_UPGRADE = re.compile(rb"(?i)\r\nupgrade: *h2c(?=\r\n|\Z)")
_UNUSUAL_HEADERS = {"content-encoding", "expect", "transfer-encoding", "upgrade"}
_HEADS_KEPT = 1024


@dataclass(frozen=True, slots=True)
class Head:
    model: tuple[str, str]  # its name and version
    body_size: int
    binary_size: int
    json_length: str | None
    caller: Caller
    path: str
    headers: Mapping[str, str]


class _Reader:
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


def head_reader(gate: Gate) -> Callable[[bytes], Head | None]:
    """What reads a usual head. One that the gate refuses is not usual, and is refused later."""
    return lru_cache(_HEADS_KEPT)(partial(_usual_head, gate))


def _usual_head(gate: Gate, text: bytes) -> Head | None:
    if not text.startswith((b"POST /v2/models/", b"POST /v1/embeddings")):
        return None
    try:
        head = _Reader(text)
        url = httptools.parse_url(head.url)
        route = _ROUTE.fullmatch(unquote(url.path.decode("ascii")))
        size = int(head.headers["content-length"])
    except (httptools.HttpParserError, httptools.HttpParserUpgrade, KeyError, ValueError):
        return None
    if route is None or url.query or not head.usual or size > MODEST_BYTES:
        return None
    try:
        caller = gate.admit("POST", path := route[0], headers := head.headers)
    except SnoekError:
        return None
    model, json_length = (route[1] or "", route[2] or ""), headers.get(JSON_LENGTH_HEADER.lower())
    return Head(model, size, binary_size(headers), json_length, caller, path, headers)


def without_upgrade(text: bytes) -> bytes:
    """Java's client offers HTTP/2 by default, and httptools drops the body of such a request."""
    return _UPGRADE.sub(b"", text)


@lru_cache(_HEADS_KEPT)
def success_head(text_size: int, binary: int | None) -> bytes:
    return head_text(200, reply_headers(text_size, binary))


def head_text(status: int, headers: Mapping[str, str]) -> bytes:
    lines = "".join(f"{name.lower()}: {value}\r\n" for name, value in headers.items())
    return STATUS_LINE[status] + lines.encode() + b"\r\n"
