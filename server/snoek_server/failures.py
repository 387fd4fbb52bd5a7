"""Decide what a caller is told about a failure."""

import logging

from starlette.responses import JSONResponse, Response

from snoek_proto import SnoekError
from snoek_proto.statuses import CODES, Status, error_for, status_of

# Messages quote the caller. gRPC clients drop a reply whose message, escaped, passes 8 KiB.
_MAX_MESSAGE_BYTES = 2000

# For the metrics. The codes are those of gRPC, whichever transport carried the error.
SENT = dict.fromkeys(CODES, 0)
_ADVICE = {401: {"WWW-Authenticate": "Bearer"}, 503: {"Retry-After": "1"}}

_log = logging.getLogger(__name__)


def explain(error: Exception) -> tuple[Status, str]:
    """The status and message for a reply."""
    shown = public(error)
    SENT[(status := status_of(shown)).grpc] += 1
    return status, str(shown)


def failure_response(error: Exception, path: str = "") -> Response:
    (status, _), message = explain(error)
    return JSONResponse(error_body(message, status, path), status, _ADVICE.get(status))


def error_body(message: str, status: int, path: str) -> dict[str, object]:
    """For HTTP. Under /v1/ it has the shape that OpenAI's clients read."""
    if not path.startswith("/v1/"):
        return {"error": message}
    kind = "server_error" if status >= 500 else "invalid_request_error"
    code = {401: "invalid_api_key", 404: "model_not_found"}.get(status)
    return {"error": {"message": message, "type": kind, "param": None, "code": code}}


def public(error: BaseException) -> SnoekError:
    """A copy that is fit to be shown, as only our own errors are, and holds on to no tensors."""
    if not isinstance(error, SnoekError):
        _log.error("A request failed unexpectedly.", exc_info=error)
        error = SnoekError("Internal error. The server's log has the details.")
    # Its frames hold the request, in cycles that would wait for the collector.
    error.__traceback__ = error.__cause__ = error.__context__ = None
    message = str(error).encode(errors="replace")
    if len(message) > _MAX_MESSAGE_BYTES:
        half = _MAX_MESSAGE_BYTES // 2
        message = message[:half] + b" ... " + message[-half:]
    return error_for(status_of(error).grpc, message.decode(errors="ignore"))
