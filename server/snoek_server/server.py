"""A server's life: listen, load the models, serve until a signal, finish the accepted work."""

import asyncio
import os
import sys
from typing import Any

import uvloop
from threadpoolctl import threadpool_limits

from snoek_engine import available_cores
from snoek_server import logs, stopping
from snoek_server.backends import Hardware
from snoek_server.repository import Repository
from snoek_server.repository.starting import load_all, open_repository
from snoek_server.repository.watching import watching
from snoek_server.scheduling.scheduler import Scheduler
from snoek_server.sequences import Sequences
from snoek_server.service import Service
from snoek_server.settings import Settings
from snoek_server.store import open_store
from snoek_server.terminal import say
from snoek_server.tickets import Tickets
from snoek_server.transports import open_transports

# While a worker plans a new shape in Python, the loop waits this long after each system call.
_SWITCH_SECONDS = 0.0005


def run(settings: Settings) -> None:
    """Serve until SIGINT or SIGTERM. Raises a SnoekError if the server cannot start."""
    logs.configure(settings.log_format)
    # The scheduler owns the cores; numpy's BLAS would start as many threads again for each run.
    with threadpool_limits(1, "blas"):
        sys.setswitchinterval(_SWITCH_SECONDS)
        threads = settings.threads or available_cores()
        hardware = Hardware.find(settings.backend, threads, settings.precision)
        repository = open_repository(settings, hardware)  # here, Ctrl+C can end a download
        try:
            uvloop.run(_serve(settings, repository, threads))
        finally:
            stopping.end_children()


async def _serve(settings: Settings, repository: Repository, threads: int) -> None:
    scheduler = Scheduler(threads)
    store = open_store(settings)
    sequences = Sequences(store, settings.sequence_seconds, settings.sequence_bytes)
    tickets = Tickets(sequences, settings.ticket_seconds, settings.ticket_bytes)
    service = Service(repository, scheduler, tickets, sequences)
    stop = stopping.stop_signal()

    async with store.connected(), open_transports(service, settings) as transports:
        loading = asyncio.create_task(load_all(repository, transports.base_url))
        either: list[asyncio.Future[Any]] = [loading, stop]
        await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
        if loading.done():
            loading.result()
            async with watching(repository, enabled=settings.watch):
                say("", f"Ready, with --threads {threads}. Press Ctrl+C to stop.")
                await stop
        loading.cancel()
        await stopping.drain(service, transports, stop.result(), settings.grace_seconds)

    interrupted = repository.close()
    if interrupted or (service.busy and transports.overdue):
        stopping.end_children()
        os._exit(0)  # a load or a run may not end, and a normal exit would wait for its thread
    scheduler.close()
