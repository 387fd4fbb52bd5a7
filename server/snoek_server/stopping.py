"""How a server stops: it refuses new work at once, and sees through what it has accepted."""

import asyncio
import signal
from contextlib import suppress

import psutil

from snoek_server.service import Service
from snoek_server.terminal import say
from snoek_server.transports import Transports

_POLL_SECONDS = 0.02


def stop_signal() -> asyncio.Future[signal.Signals]:
    loop = asyncio.get_running_loop()
    stop = loop.create_future()

    def request_stop(number: signal.Signals) -> None:
        signal.signal(signal.SIGINT, signal.SIG_DFL)  # another Ctrl+C ends the process at once
        if not stop.done():
            stop.set_result(number)

    for number in (signal.SIGINT, signal.SIGTERM):
        loop.add_signal_handler(number, request_stop, number)
    return stop


async def drain(
    service: Service, transports: Transports, number: signal.Signals, grace_seconds: float
) -> None:
    """Keep the ports open while there is work, or a ticket that would be lost.

    After Ctrl+C, only callers who are connected are waited for, which closing the ports does.
    """
    service.stop_accepting()
    transports.drain(grace_seconds)
    if number is signal.SIGINT:
        say("Stopping once the accepted requests are answered.")
        return
    say(f"Stopping once the accepted work is done and fetched, or in {grace_seconds:g} s.")
    tickets = service.tickets
    while (service.busy or tickets.unfinished or tickets.uncollected) and not transports.overdue:
        await asyncio.sleep(_POLL_SECONDS)


def end_children() -> None:
    """Such as one that compiles kernels, or parses JSON: nobody waits for its result any more."""
    children = psutil.Process().children(recursive=True)
    for child in children:
        with suppress(psutil.NoSuchProcess):
            child.kill()
    psutil.wait_procs(children, timeout=1)
