"""A server's life: listen, load the models, serve until a signal, finish the accepted work."""

import asyncio
import os
import signal
import sys
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from functools import partial
from typing import cast

import uvicorn
import uvloop
from threadpoolctl import threadpool_limits

from snoek_engine import available_cores
from snoek_server import addresses, grpc_api, rest_api
from snoek_server.backends import Hardware
from snoek_server.fast_path import FastPath, Turn
from snoek_server.http_body import Bodies
from snoek_server.repository.starting import load_all, open_repository
from snoek_server.repository.watching import watching
from snoek_server.scheduling.scheduler import Scheduler
from snoek_server.sequences import Sequences
from snoek_server.service import Service
from snoek_server.settings import Settings
from snoek_server.store import open_store
from snoek_server.terminal import say
from snoek_server.tickets import Tickets

_GRACE_SECONDS = 30
# While a worker plans a new shape in Python, the loop waits this long after each system call.
_SWITCH_SECONDS = 0.0005
_KEEP_ALIVE_SECONDS = 75  # longer than the 60 s for which proxies commonly reuse a connection


def run(settings: Settings) -> None:
    """Serve until SIGINT or SIGTERM. Raises a SnoekError if the server cannot start."""
    # The scheduler owns the cores; numpy's BLAS would start as many threads again for each run.
    with threadpool_limits(1, "blas"):
        sys.setswitchinterval(_SWITCH_SECONDS)
        uvloop.run(_serve(settings))


async def _serve(settings: Settings) -> None:
    threads = settings.threads or available_cores()
    hardware = Hardware.find(settings.backend, threads, settings.precision)
    repository = open_repository(settings, hardware)
    scheduler = Scheduler(threads)
    store = open_store(settings)
    sequences = Sequences(store, settings.sequence_seconds, settings.sequence_bytes)
    tickets = Tickets(sequences, settings.ticket_seconds, settings.ticket_bytes)
    service = Service(repository, scheduler, tickets, sequences)
    stop = _stop_on_signals()

    async with store.connected(), _transports(service, settings) as base_url:
        loading = asyncio.create_task(load_all(repository, base_url))
        await asyncio.wait([loading, stop], return_when=asyncio.FIRST_COMPLETED)
        if loading.done():
            loading.result()
            async with watching(repository, enabled=settings.watch):
                say("", f"Ready, with --threads {threads}. Press Ctrl+C to stop.")
                await stop
        loading.cancel()
        service.stop_accepting()
        say("Stopping once the accepted requests are answered.")

    interrupted = repository.close()
    if interrupted:
        os._exit(0)  # a load cannot be interrupted, and a normal exit would wait for its thread
    scheduler.close()


def _stop_on_signals() -> asyncio.Future[None]:
    loop = asyncio.get_running_loop()
    stop = loop.create_future()

    def request_stop() -> None:
        signal.signal(signal.SIGINT, signal.SIG_DFL)  # a second Ctrl+C ends the process at once
        if not stop.done():
            stop.set_result(None)

    for number in (signal.SIGINT, signal.SIGTERM):
        loop.add_signal_handler(number, request_stop)
    return stop


class _HttpServer(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield  # uvicorn's own handlers would stop HTTP alone, and then die of the signal


@asynccontextmanager
async def _transports(service: Service, settings: Settings) -> AsyncIterator[str]:
    """Serve both ports, and drain them on the way out. Yields the base URL for HTTP."""
    host = addresses.resolve(settings.host, allow_unauthenticated=settings.allow_unauthenticated)
    http_socket = addresses.listen(host, settings.http_port, "--http-port")
    http_port = http_socket.getsockname()[1]
    # gRPC takes no socket, and its own failure to bind does not say why. So try the port first.
    addresses.listen(host, settings.grpc_port, "--grpc-port").close()
    grpc_server = grpc_api.create_server(service)
    grpc_port = grpc_server.add_insecure_port(addresses.endpoint(host, settings.grpc_port))

    bodies = Bodies()
    http_server = _HttpServer(
        uvicorn.Config(
            rest_api.create_app(service, bodies),
            http=cast(type[FastPath], partial(FastPath, service, bodies, Turn(service))),
            ws="none",
            lifespan="off",
            log_level="error",  # its warnings are of callers' mistakes, which they are told
            access_log=False,
            server_header=False,
            date_header=False,
            timeout_keep_alive=_KEEP_ALIVE_SECONDS,
            timeout_graceful_shutdown=_GRACE_SECONDS,
        )
    )
    http_serving = asyncio.create_task(http_server.serve([http_socket]))
    await grpc_server.start()
    say(
        f"HTTP  http://{addresses.endpoint(host, http_port)}",
        f"gRPC  {addresses.endpoint(host, grpc_port)}",
    )
    try:
        yield f"http://{addresses.endpoint(addresses.reachable(host), http_port)}"
    finally:
        http_server.should_exit = True
        await asyncio.gather(http_serving, grpc_server.stop(_GRACE_SECONDS))
