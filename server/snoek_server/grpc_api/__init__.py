"""The service over gRPC."""

from snoek_server.grpc_api.server import GrpcServer

__all__ = ["GrpcServer"]
