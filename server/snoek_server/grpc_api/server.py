"""The gRPC server: its options, its services, and how it stops."""

import asyncio
from functools import partial

import grpc

from snoek_proto.grpc_codec import SERVICE, SNOEK_SERVICE
from snoek_proto.inference import MAX_REQUEST_BYTES
from snoek_server.grpc_api import piecewise, standard, unary
from snoek_server.grpc_api.arrivals import Arrivals
from snoek_server.grpc_api.calls import Method
from snoek_server.grpc_api.joined import JoinedStream
from snoek_server.grpc_api.ordered import OrderedStream
from snoek_server.in_flight import InFlight
from snoek_server.service import Service

_OPTIONS = [
    ("grpc.max_receive_message_length", MAX_REQUEST_BYTES),
    ("grpc.max_send_message_length", -1),
    ("grpc.so_reuseport", 0),  # or a second server on the port would silently take some calls
    # A stream outlives its calls, so each end pings to notice that the other has vanished.
    ("grpc.keepalive_time_ms", 60_000),
    ("grpc.http2.max_pings_without_data", 0),
    ("grpc.http2.min_ping_interval_without_data_ms", 10_000),
]


class GrpcServer:
    def __init__(self, service: Service) -> None:
        self._stopping: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        arrivals = Arrivals(f"/{SERVICE}/ModelInfer")
        stream = grpc.stream_stream_rpc_method_handler
        services: dict[str, dict[str, Method]] = {
            SERVICE: unary.protocol_methods(service, arrivals)
            | {"ModelStreamInfer": stream(OrderedStream.handler(service, self._stopping))},
            SNOEK_SERVICE: unary.snoek_methods(service)
            | {"JoinedInfer": stream(JoinedStream.handler(service, self._stopping))}
            | {"PiecewiseInfer": stream(partial(piecewise.infer, service, InFlight()))},
            **standard.services(service, self._stopping),
        }
        handlers = [grpc.method_handlers_generic_handler(*entry) for entry in services.items()]
        self._server = grpc.aio.server(handlers=[arrivals, *handlers], options=_OPTIONS)

    def add_insecure_port(self, address: str) -> int:
        return self._server.add_insecure_port(address)

    async def start(self) -> None:
        await self._server.start()

    async def stop(self, grace: float) -> None:
        """Answer what was accepted. Streams are told, or an idle one would use up the grace."""
        self._stopping.set_result(None)
        await self._server.stop(grace)


def create_server(service: Service) -> GrpcServer:
    return GrpcServer(service)
