"""How each kind of error travels: its HTTP status and its gRPC code."""

from typing import NamedTuple

from grpc import StatusCode

from snoek_proto.errors import (
    DeadlineExceeded,
    InvalidInput,
    NotFound,
    PermissionDenied,
    SnoekError,
    TooLarge,
    Unauthenticated,
    Unavailable,
)


class Status(NamedTuple):
    http: int
    grpc: StatusCode


# A subclass comes before its base.
_STATUSES: dict[type[SnoekError], Status] = {
    TooLarge: Status(413, StatusCode.RESOURCE_EXHAUSTED),
    InvalidInput: Status(400, StatusCode.INVALID_ARGUMENT),
    Unauthenticated: Status(401, StatusCode.UNAUTHENTICATED),
    PermissionDenied: Status(403, StatusCode.PERMISSION_DENIED),
    NotFound: Status(404, StatusCode.NOT_FOUND),
    Unavailable: Status(503, StatusCode.UNAVAILABLE),
    DeadlineExceeded: Status(504, StatusCode.DEADLINE_EXCEEDED),
    SnoekError: Status(500, StatusCode.INTERNAL),
}
CODES = [status.grpc for status in _STATUSES.values()]


def status_of(error: SnoekError) -> Status:
    return next(status for kind, status in _STATUSES.items() if isinstance(error, kind))


def error_for(code: StatusCode, message: str) -> SnoekError:
    """The error that a gRPC reply stands for."""
    kind = next((kind for kind, status in _STATUSES.items() if status.grpc == code), SnoekError)
    return kind(message)
