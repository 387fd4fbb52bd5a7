"""What the operator chose."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from snoek_proto import SnoekError


class InvalidSettings(SnoekError):
    """The server cannot start as asked."""


@dataclass(frozen=True)
class Settings:
    path: Path
    host: str
    http_port: int
    grpc_port: int
    threads: int | None  # None is every available core
    backend: str
    precision: Literal["exact", "fast"]
    allow_unauthenticated: bool
    ticket_seconds: float
    ticket_bytes: int
    sequence_seconds: float
    sequence_bytes: int
