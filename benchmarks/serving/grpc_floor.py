"""What grpcio allows: a unary server that reads nothing, runs nothing, and sends a fixed reply."""

import asyncio
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager

import grpc
import numpy as np
import uvloop

from benchmarks.serving.servers import SERVER_CORE
from snoek_proto import grpc_codec
from snoek_proto.inference import InferReply


@contextmanager
def running() -> Iterator[int]:
    """Its port, on the servers' core."""
    command = ["taskset", "--cpu-list", str(SERVER_CORE), sys.executable, "-m", __name__]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        try:
            yield int(process.stdout.readline())
        finally:
            process.kill()


async def _serve() -> None:
    reply = grpc_codec.serialize_reply(InferReply("model", "1", {"y": np.zeros(8, np.float32)}))

    async def answer(*_: object) -> bytes:
        return reply

    methods = {"ModelInfer": grpc.unary_unary_rpc_method_handler(answer)}
    handler = grpc.method_handlers_generic_handler(grpc_codec.SERVICE, methods)
    server = grpc.aio.server(handlers=[handler])
    port = server.add_insecure_port("127.0.0.1:0")
    await server.start()
    print(port, flush=True)
    await asyncio.Future()


if __name__ == "__main__":
    uvloop.run(_serve())
