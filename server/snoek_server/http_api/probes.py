"""The health checks alone, in plain HTTP, for probes that have no certificate to show."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, closing, suppress
from http import HTTPStatus

from snoek_server import addresses
from snoek_server.settings import Settings
from snoek_server.terminal import say

_PATIENCE_SECONDS = 2
_HEAD_BYTES = 8192


@asynccontextmanager
async def open_probes(settings: Settings, ready: Callable[[], bool]) -> AsyncIterator[None]:
    async def answer(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with closing(writer), suppress(OSError, EOFError, asyncio.LimitOverrunError):
            head = await asyncio.wait_for(reader.readuntil(b"\r\n\r\n"), _PATIENCE_SECONDS)
            match head.split()[1:2]:
                case [b"/v2/health/live"]:
                    status = HTTPStatus.OK
                case [b"/v2/health/ready"]:
                    status = HTTPStatus.OK if ready() else HTTPStatus.SERVICE_UNAVAILABLE
                case _:
                    status = HTTPStatus.NOT_FOUND
            headers = "Content-Length: 0\r\nConnection: close\r\n"
            writer.write(f"HTTP/1.1 {status.value} {status.phrase}\r\n{headers}\r\n".encode())

    if settings.probe_port is None:
        yield
        return
    host = addresses.resolve(settings.host)
    listener = addresses.listen(host, settings.probe_port, "--probe-port")
    say(f"Probe http://{addresses.endpoint(host, listener.getsockname()[1])}")
    with closing(await asyncio.start_server(answer, sock=listener, limit=_HEAD_BYTES)):
        yield
