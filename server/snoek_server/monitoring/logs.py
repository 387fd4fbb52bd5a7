"""The server's log, as text or as one JSON object a line. Warnings and errors go to stderr."""

import asyncio
import json
import logging
import os
import sys
from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, datetime
from typing import Literal

import grpc
import orjson

from snoek_server import terminal
from snoek_server.access.caller import CALLER

Form = Literal["text", "json"]
Fields = Mapping[str, object]

_to_ascii_json = json.JSONEncoder(separators=(",", ":")).encode


def configure(form: Form) -> None:
    news, trouble = _Handler(sys.stdout), _Handler(sys.stderr)
    news.addFilter(lambda record: record.levelno < logging.WARNING)
    trouble.setLevel(logging.WARNING)
    for handler in news, trouble:
        handler.setFormatter(_Formatter(form))
    logging.basicConfig(handlers=[news, trouble], force=True)
    logging.captureWarnings(True)
    # Or gRPC's core would write a line, in a form of its own, for each handshake that fails.
    os.environ.setdefault("GRPC_VERBOSITY", "ERROR")
    logging.getLogger("grpc._cython.cygrpc").addFilter(_is_no_callers_leaving)
    if form == "json":
        terminal.log.setLevel(logging.INFO)


class RequestLog:
    """It writes once for each turn of the loop. `logging` would cost many times a small request."""

    def __init__(self, form: Form) -> None:
        self._form = form
        self._entries: list[tuple[str, Fields]] = []

    def add(self, message: str, fields: Fields) -> None:
        if not self._entries:
            asyncio.get_running_loop().call_soon(self._write)
        self._entries.append((message, fields))

    def _write(self) -> None:
        entries, self._entries, now = self._entries, [], _now()
        lines = [_line(self._form, now, "info", *entry) + "\n" for entry in entries]
        with suppress(OSError):  # a lost reader or a full disk is no reason to stop serving
            print("".join(lines), end="", flush=True)


class _Handler(logging.StreamHandler):  # type: ignore[type-arg]
    def handleError(self, record: logging.LogRecord) -> None:  # noqa: N802
        if not isinstance(sys.exception(), BrokenPipeError):
            super().handleError(record)


class _Formatter(logging.Formatter):
    def __init__(self, form: Form) -> None:
        super().__init__()
        self._form = form

    def format(self, record: logging.LogRecord) -> str:
        ids = visit.ids if (visit := CALLER.get().visit) else {}
        return _line(self._form, _now(), record.levelname.lower(), super().format(record), ids)


def _line(form: Form, time: str, level: str, message: str, fields: Fields) -> str:
    if form == "json":
        return _to_json({"time": time, "level": level, "message": message, **fields})
    # Errors may quote a caller, whose text must not pass for an entry of its own.
    first, *more = map(terminal.printable, message.split("\n"))
    pairs = (f"{name}={_to_json(value)}" for name, value in fields.items())
    return "\n  ".join([" ".join([first, *pairs]), *more])


def _to_json(value: object) -> str:
    """In ASCII, since readers take some other characters for the end of a line."""
    try:
        text = orjson.dumps(value)
    except TypeError:  # a file's name that is not UTF-8
        return _to_ascii_json(value)
    return text.decode() if text.isascii() else _to_ascii_json(value)


def _now() -> str:
    return datetime.now(UTC).isoformat(timespec="milliseconds")


def _is_no_callers_leaving(record: logging.LogRecord) -> bool:
    """grpcio logs a traceback when a caller cancels just as its reply is sent."""
    return not (record.exc_info and isinstance(record.exc_info[1], grpc.aio.InternalError))
