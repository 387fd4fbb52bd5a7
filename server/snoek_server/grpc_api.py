"""The service over gRPC."""

from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from functools import partial
from typing import Any, TypeVar

import grpc
from google.protobuf.message import DecodeError, Message

from snoek_proto import InvalidInput, NotFound, SnoekError, grpc_codec
from snoek_proto import messages as pb
from snoek_proto.inference import MAX_REQUEST_BYTES
from snoek_server.failures import explain
from snoek_server.service import Service

Request = TypeVar("Request", bound=Message)

_OPTIONS = [
    ("grpc.max_receive_message_length", MAX_REQUEST_BYTES),
    ("grpc.max_send_message_length", -1),
    ("grpc.so_reuseport", 0),  # or a second server on the port would silently take some calls
]


_time_left: ContextVar[float | None] = ContextVar("time_left")  # until the call's deadline


def create_server(service: Service) -> grpc.aio.Server:
    return grpc.aio.server(handlers=[_standard(service), _our_own(service)], options=_OPTIONS)


def _standard(service: Service) -> grpc.GenericRpcHandler:
    async def server_live(_: pb.ServerLiveRequest) -> Message:
        return pb.ServerLiveResponse(live=True)

    async def server_ready(_: pb.ServerReadyRequest) -> Message:
        return pb.ServerReadyResponse(ready=service.server_ready())

    async def server_metadata(_: pb.ServerMetadataRequest) -> Message:
        return pb.ServerMetadataResponse(**service.server_metadata())

    async def model_ready(request: pb.ModelReadyRequest) -> Message:
        try:
            return pb.ModelReadyResponse(ready=service.model_ready(request.name, request.version))
        except NotFound:  # clients poll this while they wait for a model to appear
            return pb.ModelReadyResponse(ready=False)

    async def model_metadata(request: pb.ModelMetadataRequest) -> Message:
        return pb.ModelMetadataResponse(**service.model_metadata(request.name, request.version))

    async def model_config(request: pb.ModelConfigRequest) -> Message:
        return pb.ModelConfigResponse(config=service.model_config(request.name, request.version))

    async def model_statistics(request: pb.ModelStatisticsRequest) -> Message:
        return pb.ModelStatisticsResponse(**service.model_statistics(request.name, request.version))

    async def model_infer(message: pb.ModelInferRequest) -> Message:
        model, request = (
            (message.model_name, message.model_version),
            grpc_codec.decode_request(message),
        )
        return grpc_codec.encode_reply(await service.infer(*model, request, _time_left.get()))

    methods = {
        "ServerLive": _unary(pb.ServerLiveRequest, server_live),
        "ServerReady": _unary(pb.ServerReadyRequest, server_ready),
        "ServerMetadata": _unary(pb.ServerMetadataRequest, server_metadata),
        "ModelReady": _unary(pb.ModelReadyRequest, model_ready),
        "ModelMetadata": _unary(pb.ModelMetadataRequest, model_metadata),
        "ModelConfig": _unary(pb.ModelConfigRequest, model_config),
        "ModelStatistics": _unary(pb.ModelStatisticsRequest, model_statistics),
        "ModelInfer": _unary(pb.ModelInferRequest, model_infer),
    }
    return grpc.method_handlers_generic_handler(grpc_codec.SERVICE, methods)


def _our_own(service: Service) -> grpc.GenericRpcHandler:
    tickets = service.tickets

    async def submit(message: pb.SubmitRequest) -> Message:
        model = message.request.model_name, message.request.model_version
        request = grpc_codec.decode_request(message.request)
        return pb.SubmitResponse(ticket=service.submit(*model, request, message.idempotency_key))

    async def read(request: pb.TicketRequest, *, take: bool) -> Message:
        await tickets.wait(request.ticket, request.wait)
        ticket = tickets.get(request.ticket)
        response = pb.TicketResponse(state=ticket.state)
        if isinstance(ticket.outcome, SnoekError):
            status, response.error_message = explain(ticket.outcome)
            response.error_code = status.grpc.name
        elif (reply := ticket.reply()) is None or (request.state_only and not take):
            return response
        else:
            response.reply.CopyFrom(grpc_codec.encode_reply(reply))
        if take:
            tickets.discard(request.ticket)
        return response

    async def cancel(request: pb.CancelRequest) -> Message:
        tickets.discard(request.ticket)
        return pb.CancelResponse()

    async def end_sequence(request: pb.EndSequenceRequest) -> Message:
        service.end_sequence(request.model_name, request.model_version, request.sequence_id)
        return pb.EndSequenceResponse()

    methods = {
        "Submit": _unary(pb.SubmitRequest, submit),
        "Peek": _unary(pb.TicketRequest, partial(read, take=False)),
        "Fetch": _unary(pb.TicketRequest, partial(read, take=True)),
        "Cancel": _unary(pb.CancelRequest, cancel),
        "EndSequence": _unary(pb.EndSequenceRequest, end_sequence),
    }
    return grpc.method_handlers_generic_handler(grpc_codec.SNOEK_SERVICE, methods)


def _unary(
    kind: type[Request], answer: Callable[[Request], Awaitable[Message]]
) -> "grpc.RpcMethodHandler[Any, Any]":
    async def handle(wire: bytes, context: "grpc.aio.ServicerContext[bytes, bytes]") -> bytes:
        _time_left.set(context.time_remaining())
        try:
            return (await answer(_parse(kind, wire))).SerializeToString()
        except Exception as error:
            status, message = explain(error)
            context.set_code(status.grpc)  # the error that `abort` raises would keep the request
            context.set_details(message)
            return b""

    return grpc.unary_unary_rpc_method_handler(handle)


def _parse(kind: type[Request], wire: bytes) -> Request:
    try:
        return kind.FromString(wire)
    except DecodeError:
        raise InvalidInput(f"The message is not a valid {kind.__name__}.") from None
