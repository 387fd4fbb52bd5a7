"""Calls to a server's gRPC port, which fail with Snoek's own errors."""

from collections.abc import Mapping, Sequence
from typing import TypeVar

import grpc
import numpy as np
from google.protobuf.message import Message
from numpy.typing import ArrayLike

from snoek_proto.grpc_codec import decode_reply, encode_request
from snoek_proto.inference import Array
from snoek_proto.messages import ModelInferRequest, ModelInferResponse
from snoek_proto.statuses import error_for

Reply = TypeVar("Reply", bound=Message)
Inputs = Mapping[str, ArrayLike]
Outputs = dict[str, Array]


class Connection:
    def __init__(self, address: str) -> None:
        # The default would refuse replies over 4 MiB.
        self._channel = grpc.insecure_channel(address, [("grpc.max_receive_message_length", -1)])

    def call(
        self, path: str, request: Message, reply: type[Reply], timeout: float | None = None
    ) -> Reply:
        method = self._channel.unary_unary(path, type(request).SerializeToString, reply.FromString)
        try:
            return method(request, timeout=timeout)
        except grpc.RpcError as error:
            raise error_for(error.code(), error.details() or error.code().name) from None

    def close(self) -> None:
        self._channel.close()


def request_for(
    model: str,
    version: int | str | None,
    inputs: Inputs,
    outputs: Sequence[str],
    **parameters: bool | int | str | None,
) -> ModelInferRequest:
    arrays = {name: _as_array(value) for name, value in inputs.items()}
    given = {name: value for name, value in parameters.items() if value is not None}
    return encode_request(model, "" if version is None else str(version), arrays, outputs, given)


def outputs_of(reply: ModelInferResponse) -> Outputs:
    return {name: array.copy() for name, array in decode_reply(reply).outputs.items()}


def _as_array(value: ArrayLike) -> Array:
    array = np.asarray(value)
    # Convert text from the original: numpy's own string types drop trailing NULs.
    return np.asarray(value, dtype=object) if array.dtype.kind in "SUT" else array
