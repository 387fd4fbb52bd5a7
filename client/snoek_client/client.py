"""A blocking client, over gRPC."""

from collections import abc
from typing import Self

from snoek_client.connection import Connection, Inputs, Outputs, outputs_of, request_for
from snoek_client.sequence import Sequence
from snoek_client.ticket import Ticket
from snoek_proto import messages as pb
from snoek_proto.grpc_codec import SERVICE, SNOEK_SERVICE


class Client:
    """A connection to a server's gRPC port, made on first use. Threads may share one."""

    def __init__(self, address: str = "localhost:8001") -> None:
        self._connection = Connection(address)

    def infer(
        self,
        model: str,
        inputs: Inputs,
        *,
        version: int | str | None = None,
        outputs: abc.Sequence[str] = (),
        timeout: float | None = None,
        seed: int | None = None,
        priority: int | None = None,
    ) -> Outputs:
        """Run a model and return its outputs, as arrays that the caller owns.

        The defaults are the highest version, every output, and no limit on the seconds to wait.
        A failure raises the SnoekError of its kind.
        """
        request = request_for(model, version, inputs, outputs, seed=seed, priority=priority)
        path = f"/{SERVICE}/ModelInfer"
        return outputs_of(self._connection.call(path, request, pb.ModelInferResponse, timeout))

    def submit(
        self,
        model: str,
        inputs: Inputs,
        *,
        version: int | str | None = None,
        outputs: abc.Sequence[str] = (),
        seed: int | None = None,
        priority: int | None = None,
        idempotency_key: str = "",
    ) -> Ticket:
        """Queue a request, and return at once. The same key and request give the same ticket."""
        request = request_for(model, version, inputs, outputs, seed=seed, priority=priority)
        message = pb.SubmitRequest(request=request, idempotency_key=idempotency_key)
        reply = self._connection.call(f"/{SNOEK_SERVICE}/Submit", message, pb.SubmitResponse)
        return self.ticket(reply.ticket)

    def ticket(self, id: str) -> Ticket:
        """A ticket that was submitted earlier, by any client."""
        return Ticket(self._connection, id)

    def sequence(self, model: str, *, version: int | str | None = None) -> Sequence:
        return Sequence(self._connection, model, version)

    def close(self) -> None:
        self._connection.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
