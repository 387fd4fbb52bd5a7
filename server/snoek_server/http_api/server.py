"""The HTTP port. uvicorn's own server has no timeouts, and would handle signals for HTTP alone."""

import asyncio
import socket
import ssl
from typing import Any, cast

import uvicorn
from starlette.types import ASGIApp
from uvicorn.server import ServerState
from uvloop.loop import SSLProtocol  # type: ignore[attr-defined]

from snoek_server.access.tls import Tls
from snoek_server.http_api.body import Bodies
from snoek_server.http_api.connection import Connection
from snoek_server.http_api.fast_path import FastPath, Turn
from snoek_server.http_api.gate import Gate
from snoek_server.http_api.heads import head_reader
from snoek_server.http_api.watchdog import Watchdog
from snoek_server.service import Service

_BACKLOG = 4096  # Linux's own limit
_POLL_SECONDS = 0.02


class HttpServer:
    def __init__(
        self,
        app: ASGIApp,
        service: Service,
        bodies: Bodies,
        gate: Gate,
        stall_seconds: float,
        idle_seconds: float,
    ) -> None:
        """`app` is already behind the `gate`, and answers all that the fast path leaves."""
        self._state = ServerState()
        self._shared = service, bodies, Turn(service), head_reader(gate), gate.observer
        self._config = uvicorn.Config(
            app,
            ws="none",
            log_config=None,
            log_level="error",  # its warnings are of callers' mistakes, which they are told
            access_log=False,
            proxy_headers=False,
        )
        self._config.load()
        self.connections = cast(set[Connection], self._state.connections)
        self._watchdog = Watchdog(self.connections, stall_seconds, idle_seconds)
        self._stall_seconds, self._draining = stall_seconds, False

    async def start(self, listener: socket.socket, tls: Tls | None) -> None:
        def accept() -> Any:
            connection = FastPath(
                *self._shared, config=self._config, server_state=self._state, app_state={}
            )
            if self._draining:
                connection.close_after_reply()
            return _Encrypted(connection, tls.http(), self._stall_seconds) if tls else connection

        loop = asyncio.get_running_loop()
        self._server = await loop.create_server(accept, sock=listener, backlog=_BACKLOG)
        self._watching = asyncio.create_task(self._watchdog.keep_watch())

    def drain(self) -> None:
        """Keep answering, but have callers connect anew, which may be to another replica."""
        self._draining = True
        for connection in self.connections:
            connection.close_after_reply()

    async def stop(self, grace: float) -> None:
        self._server.close()
        self._watching.cancel()
        for connection in list(self.connections):
            connection.shutdown()
        end = (loop := asyncio.get_running_loop()).time() + grace
        while self.connections and loop.time() < end:
            await asyncio.sleep(_POLL_SECONDS)
            self._watchdog.look(_POLL_SECONDS)
        for connection in list(self.connections):
            connection.wire.abort()
        if self._state.tasks:  # each ends as it learns that its caller is gone
            await asyncio.wait(self._state.tasks, timeout=1)


class _Encrypted(SSLProtocol):  # type: ignore[misc]
    """What the loop's `ssl=` would make, but that hides the transport in which replies wait."""

    def __init__(self, connection: Connection, context: ssl.SSLContext, seconds: float) -> None:
        self._connection = connection
        super().__init__(
            connection.loop,
            connection,
            context,
            None,
            server_side=True,
            ssl_handshake_timeout=seconds,
            ssl_shutdown_timeout=2**20,  # it would cut a slow download short; the watchdog knows
        )

    def connection_made(self, transport: asyncio.Transport) -> None:
        self._connection.wire = transport
        super().connection_made(transport)
