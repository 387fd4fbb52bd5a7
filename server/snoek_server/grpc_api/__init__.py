"""The service over gRPC."""

from snoek_server.grpc_api.server import create_server

__all__ = ["create_server"]
