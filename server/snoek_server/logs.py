"""The server's log, as text or as one JSON object a line. Warnings and errors go to stderr."""

import json
import logging
import os
import sys
from datetime import UTC, datetime
from typing import Literal

import grpc

from snoek_server import terminal, visits
from snoek_server.caller import CALLER


def configure(form: Literal["text", "json"]) -> None:
    news, trouble = _Handler(sys.stdout), _Handler(sys.stderr)
    news.addFilter(lambda record: record.levelno < logging.WARNING)
    trouble.setLevel(logging.WARNING)
    for handler in news, trouble:
        handler.setFormatter(_Json() if form == "json" else _Text())
    logging.basicConfig(handlers=[news, trouble], force=True)
    # Or gRPC's core would write a line, in a form of its own, for each handshake that fails.
    os.environ.setdefault("GRPC_VERBOSITY", "ERROR")
    logging.getLogger("grpc._cython.cygrpc").addFilter(_is_no_callers_leaving)
    logging.captureWarnings(True)
    logging.getLogger(visits.__name__).setLevel(logging.INFO)
    if form == "json":
        terminal.log.setLevel(logging.INFO)


def _is_no_callers_leaving(record: logging.LogRecord) -> bool:
    """grpcio logs a traceback when a caller cancels just as its reply is sent."""
    return not (record.exc_info and isinstance(record.exc_info[1], grpc.aio.InternalError))


class _Handler(logging.StreamHandler):  # type: ignore[type-arg]
    def handleError(self, record: logging.LogRecord) -> None:  # noqa: N802
        if not isinstance(sys.exception(), BrokenPipeError):  # the reader has left
            super().handleError(record)


class _Json(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        entry = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "message": record.getMessage(),
            **_fields(record),
        }
        if record.exc_info:
            entry["exception"] = self.formatException(record.exc_info)
        return json.dumps(entry, separators=(",", ":"))


class _Text(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        fields = [f"{name}={json.dumps(value)}" for name, value in _fields(record).items()]
        text = " ".join([record.getMessage(), *fields])
        if record.exc_info:
            text += "\n" + self.formatException(record.exc_info)
        # Errors may quote a caller, whose text must not pass for an entry of its own.
        return "\n  ".join(map(terminal.printable, text.split("\n")))


def _fields(record: logging.LogRecord) -> dict[str, object]:
    visit = CALLER.get().visit
    return getattr(record, "fields", {**visit.ids} if visit else {})
