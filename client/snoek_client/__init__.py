"""Call a Snoek server from Python, with numpy arrays in and out."""

from snoek_client.blocking import Client, Sequence, Ticket
from snoek_client.client import AsyncClient
from snoek_client.connection import ModelMetadata, ModelStatus
from snoek_client.errors import Disconnected
from snoek_client.sequence import AsyncSequence
from snoek_client.ticket import AsyncTicket
from snoek_proto import (
    DeadlineExceeded,
    InvalidInput,
    NotFound,
    PermissionDenied,
    SnoekError,
    TensorsInfo,
    TooLarge,
    Unauthenticated,
    Unavailable,
)

__all__ = [
    "AsyncClient",
    "AsyncSequence",
    "AsyncTicket",
    "Client",
    "DeadlineExceeded",
    "Disconnected",
    "InvalidInput",
    "ModelMetadata",
    "ModelStatus",
    "NotFound",
    "PermissionDenied",
    "Sequence",
    "SnoekError",
    "TensorsInfo",
    "Ticket",
    "TooLarge",
    "Unauthenticated",
    "Unavailable",
]
