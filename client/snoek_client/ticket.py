"""A request that was submitted, and whose outputs the server holds."""

from contextlib import suppress

from grpc import StatusCode

from snoek_client.connection import Connection
from snoek_client.waiting import Deadline
from snoek_proto import DeadlineExceeded, NotFound
from snoek_proto import messages as pb
from snoek_proto.grpc_codec import decode_reply
from snoek_proto.inference import Array, TicketState
from snoek_proto.statuses import error_for

_ENDED = TicketState.DONE, TicketState.FAILED
_LONGEST_WAIT = 50.0  # seconds; proxies commonly drop a call that is silent for 60
_ANSWER_SECONDS = 2  # past a fetch's timeout, for the server to say how far the run has come


class AsyncTicket:
    def __init__(self, connection: Connection, id: str) -> None:
        self._connection, self.id = connection, id

    async def ready(self) -> bool:
        """Whether the run has ended, with outputs or with an error."""
        request = pb.TicketRequest(ticket=self.id, state_only=True)
        return (await self._peek(request, self._connection.deadline())).state in _ENDED

    async def peek(self) -> dict[str, Array] | None:
        """The outputs, which stay on the server, or None. It never waits for the run."""
        response = await self._peek(pb.TicketRequest(ticket=self.id), self._connection.deadline())
        return _outputs(response) if response.state in _ENDED else None

    async def fetch(self, timeout: float | None = None) -> dict[str, Array]:
        """Wait for the outputs, and end the ticket. After DeadlineExceeded it is still good."""
        deadline = self._connection.deadline(timeout)
        while True:
            left = deadline.left()
            wait = _LONGEST_WAIT if left is None else min(left, _LONGEST_WAIT)
            # A peek and then a cancel, so that a reply that is lost on the way can be had again.
            response = await self._peek(
                pb.TicketRequest(ticket=self.id, wait=wait),
                Deadline(None if left is None else left + _ANSWER_SECONDS),
            )
            if response.state in _ENDED:
                await self._connection.tidy("Cancel", pb.CancelRequest(ticket=self.id))
                return _outputs(response)
            if deadline.within(0):
                raise DeadlineExceeded(
                    f"The ticket is still {response.state} after {deadline.seconds:g} s."
                )

    async def cancel(self) -> None:
        """Withdraw the request, or discard its outputs. A ticket that is gone stays so."""
        request = pb.CancelRequest(ticket=self.id)
        with suppress(NotFound):
            await self._connection.call("Cancel", request, self._connection.deadline())

    async def _peek(self, request: pb.TicketRequest, deadline: Deadline) -> pb.TicketResponse:
        response: pb.TicketResponse = await self._connection.call("Peek", request, deadline)
        return response


def _outputs(response: pb.TicketResponse) -> dict[str, Array]:
    if response.state == TicketState.FAILED:
        raise error_for(StatusCode[response.error_code], response.error_message)
    return dict(decode_reply(response.reply).outputs)
