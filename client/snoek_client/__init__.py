"""Call a Snoek server from Python, with numpy arrays in and out."""

from snoek_client.client import Client
from snoek_client.sequence import Sequence
from snoek_client.ticket import Ticket
from snoek_proto import (
    DeadlineExceeded,
    InvalidInput,
    NotFound,
    SnoekError,
    TooLarge,
    Unavailable,
)

__all__ = [
    "Client",
    "DeadlineExceeded",
    "InvalidInput",
    "NotFound",
    "Sequence",
    "SnoekError",
    "Ticket",
    "TooLarge",
    "Unavailable",
]
