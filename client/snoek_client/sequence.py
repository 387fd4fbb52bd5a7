"""Calls to a recurrent model, whose state the server holds."""

import secrets
from collections import abc
from contextlib import suppress
from typing import Self

from snoek_client.connection import Connection, Inputs, Outputs, outputs_of, request_for
from snoek_proto import SnoekError
from snoek_proto import messages as pb
from snoek_proto.grpc_codec import SERVICE, SNOEK_SERVICE


class Sequence:
    """For one thread at a time. It starts with its first call that succeeds."""

    def __init__(self, connection: Connection, model: str, version: int | str | None) -> None:
        self._connection, self._model, self._version = connection, model, version
        self.id = secrets.token_hex(16)
        self._started = False

    def infer(
        self,
        inputs: Inputs,
        *,
        outputs: abc.Sequence[str] = (),
        timeout: float | None = None,
        seed: int | None = None,
    ) -> Outputs:
        """As `Client.infer`, without the inputs that are state."""
        request = request_for(
            *(self._model, self._version, inputs, outputs),
            seed=seed,
            sequence_id=self.id,
            sequence_start=not self._started,
        )
        path = f"/{SERVICE}/ModelInfer"
        reply = self._connection.call(path, request, pb.ModelInferResponse, timeout)
        self._started, self._version = True, reply.model_version  # the state is that version's
        return outputs_of(reply)

    def close(self) -> None:
        """Free the state. A later call starts afresh."""
        request = pb.EndSequenceRequest(
            model_name=self._model, model_version=str(self._version or ""), sequence_id=self.id
        )
        self._started = False
        with suppress(SnoekError):  # it expires by itself
            self._connection.call(f"/{SNOEK_SERVICE}/EndSequence", request, pb.EndSequenceResponse)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
