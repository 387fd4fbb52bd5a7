"""The client for threads. Each method runs its asynchronous twin to the end."""

from collections.abc import AsyncGenerator, Callable, Coroutine, Generator
from functools import wraps
from typing import Any, Concatenate, Generic, ParamSpec, Self, TypeVar

from snoek_client.channel import Tls
from snoek_client.client import AsyncClient
from snoek_client.sequence import AsyncSequence
from snoek_client.ticket import AsyncTicket
from snoek_client.waiting import Threads, finish

Twin = TypeVar("Twin")
P = ParamSpec("P")
T = TypeVar("T")
U = TypeVar("U")


class _Blocking(Generic[Twin]):
    def __init__(self, twin: Twin) -> None:
        self._twin = twin


def _through(
    method: Callable[Concatenate[Twin, P], T], then: Callable[[T], U]
) -> Callable[Concatenate[_Blocking[Twin], P], U]:
    @wraps(method)
    def call(self: _Blocking[Twin], /, *args: P.args, **kwargs: P.kwargs) -> U:
        return then(method(self._twin, *args, **kwargs))

    return call


def _blocking(
    method: Callable[Concatenate[Twin, P], Coroutine[Any, Any, T]],
) -> Callable[Concatenate[_Blocking[Twin], P], T]:
    return _through(method, finish)


def _iterating(
    method: Callable[Concatenate[Twin, P], AsyncGenerator[T]],
) -> Callable[Concatenate[_Blocking[Twin], P], Generator[T]]:
    def iterate(items: AsyncGenerator[T]) -> Generator[T]:
        try:
            while True:
                yield finish(items.__anext__())
        except StopAsyncIteration:
            pass
        finally:
            finish(items.aclose())

    return _through(method, iterate)


class Ticket(_Blocking[AsyncTicket]):
    """A request that was submitted, and whose outputs the server holds."""

    ready = _blocking(AsyncTicket.ready)
    peek = _blocking(AsyncTicket.peek)
    fetch = _blocking(AsyncTicket.fetch)
    cancel = _blocking(AsyncTicket.cancel)

    @property
    def id(self) -> str:
        return self._twin.id


class Sequence(_Blocking[AsyncSequence]):
    """Takes one step at a time. It starts with its first step that succeeds."""

    infer = _blocking(AsyncSequence.infer)
    close = _blocking(AsyncSequence.close)

    @property
    def id(self) -> str:
        return self._twin.id

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class _ForThreads(AsyncClient):
    _waiter = Threads()


def _finish_ticket(submitting: Coroutine[Any, Any, AsyncTicket]) -> Ticket:
    return Ticket(finish(submitting))


class Client(_Blocking[AsyncClient]):
    """As `AsyncClient`, with methods that block. Threads may share one."""

    def __init__(
        self,
        address: str = "localhost:8001",
        *,
        api_key: str | None = None,
        tls: Tls = False,
        timeout: float | None = None,
        retry_seconds: float = 2,
    ) -> None:
        self._twin = _ForThreads(
            address, api_key=api_key, tls=tls, timeout=timeout, retry_seconds=retry_seconds
        )

    infer = _blocking(AsyncClient.infer)
    map = _iterating(AsyncClient.map)
    submit = _through(AsyncClient.submit, _finish_ticket)
    ticket = _through(AsyncClient.ticket, Ticket)
    sequence = _through(AsyncClient.sequence, Sequence)
    metadata = _blocking(AsyncClient.metadata)
    models = _blocking(AsyncClient.models)
    load = _blocking(AsyncClient.load)
    unload = _blocking(AsyncClient.unload)
    wait_until_ready = _blocking(AsyncClient.wait_until_ready)
    close = _blocking(AsyncClient.close)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
