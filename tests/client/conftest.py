import asyncio
import inspect

import pytest

from snoek_client import AsyncClient, AsyncSequence, AsyncTicket, Client
from tests.server.conftest import one_thread  # noqa: F401


class Awaited:
    """Calls an asynchronous object from a test that blocks, so one test serves both clients."""

    def __init__(self, target, runner):
        self._target, self._runner = target, runner

    def __getattr__(self, name):
        member = getattr(self._target, name)
        return (lambda *a, **k: self._result(member(*a, **k))) if callable(member) else member

    def __enter__(self):
        return self._result(self._target.__aenter__())

    def __exit__(self, *error):
        self._result(self._target.__aexit__(*error))

    def _result(self, value):
        if inspect.iscoroutine(value):
            value = self._runner.run(value)
        if inspect.isasyncgen(value):
            return self._items(value)
        is_ours = isinstance(value, AsyncClient | AsyncSequence | AsyncTicket)
        return Awaited(value, self._runner) if is_ours else value

    def _items(self, generator):
        async def wait(awaitable):
            return await awaitable

        try:
            while (item := self._runner.run(wait(anext(generator, None)))) is not None:
                yield item
        finally:
            self._runner.run(wait(generator.aclose()))


@pytest.fixture(params=["blocking", "asyncio"])
def connect(request):
    """Makes either kind of client, and closes it."""
    clients = []
    with asyncio.Runner() as runner:

        def connect(address, **options):
            if request.param == "blocking":
                clients.append(Client(address, **options))
            else:
                clients.append(Awaited(AsyncClient(address, **options), runner))
            return clients[-1]

        yield connect
        for client in clients:
            client.close()


@pytest.fixture
def client(connect, server):
    return connect(server.grpc_address)
