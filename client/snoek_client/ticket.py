"""A request that was submitted, and whose outputs the server holds."""

import math
import time
from contextlib import suppress

from grpc import StatusCode

from snoek_client.connection import Connection, Outputs, outputs_of
from snoek_proto import DeadlineExceeded, NotFound, SnoekError
from snoek_proto import messages as pb
from snoek_proto.grpc_codec import SNOEK_SERVICE
from snoek_proto.inference import TicketState
from snoek_proto.statuses import error_for

_ENDED = TicketState.DONE, TicketState.FAILED


class Ticket:
    def __init__(self, connection: Connection, id: str) -> None:
        self._connection, self.id = connection, id

    def ready(self) -> bool:
        """Whether the run has ended, with outputs or with an error."""
        return self._read(pb.TicketRequest(ticket=self.id, state_only=True)).state in _ENDED

    def peek(self) -> Outputs | None:
        """The outputs, which stay on the server, or None. It never waits for the run."""
        response = self._read(pb.TicketRequest(ticket=self.id))
        return _outputs(response) if response.state in _ENDED else None

    def fetch(self, timeout: float | None = None) -> Outputs:
        """Wait for the outputs, and end the ticket. After DeadlineExceeded it is still good."""
        end = time.monotonic() + (math.inf if timeout is None else timeout)
        while True:
            # A peek and then a cancel, so that a reply that is lost on the way can be had again.
            wait = max(end - time.monotonic(), 0)
            response = self._read(pb.TicketRequest(ticket=self.id, wait=wait))
            if response.state in _ENDED:
                with suppress(SnoekError):  # it expires by itself
                    self.cancel()
                return _outputs(response)
            if time.monotonic() >= end:
                raise DeadlineExceeded(f"The ticket is still {response.state} after {timeout} s.")

    def cancel(self) -> None:
        """Withdraw the request, or discard its outputs. A ticket that is gone stays so."""
        with suppress(NotFound):
            request = pb.CancelRequest(ticket=self.id)
            self._connection.call(f"/{SNOEK_SERVICE}/Cancel", request, pb.CancelResponse)

    def _read(self, request: pb.TicketRequest) -> pb.TicketResponse:
        return self._connection.call(f"/{SNOEK_SERVICE}/Peek", request, pb.TicketResponse)


def _outputs(response: pb.TicketResponse) -> Outputs:
    if response.state == TicketState.FAILED:
        raise error_for(StatusCode[response.error_code], response.error_message)
    return outputs_of(response.reply)
