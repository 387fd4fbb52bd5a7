"""The one difference between the two clients: how a caller waits.

The logic is written as coroutines. For a thread, waiting blocks and never suspends them, so
`finish` runs one to its end with no event loop. grpcio's threads deliver the outcomes.
"""

import asyncio
import threading
import time
from collections.abc import Awaitable, Coroutine, Iterable
from contextlib import suppress
from typing import Any, Protocol, TypeVar

from snoek_proto import DeadlineExceeded, InvalidInput

_FOREVER = 1e8  # seconds; locks and gRPC overflow on times that are far longer

T = TypeVar("T")
Slot = Any  # takes one call's outcome, which is never None


class Waiter(Protocol):
    def slot(self) -> Slot: ...

    def deliver(self, outcomes: list[tuple[Slot, object]]) -> None:
        """From any thread, once for each slot."""

    def wait(self, slot: Slot, seconds: float | None) -> Awaitable[Any]:
        """The outcome, or None if it has not come in time."""


class _Latch:
    __slots__ = ("lock", "outcome")

    def __init__(self) -> None:
        self.outcome: object = None
        self.lock = threading.Lock()
        self.lock.acquire()


class Threads:
    def slot(self) -> _Latch:
        return _Latch()

    def deliver(self, outcomes: list[tuple[_Latch, object]]) -> None:
        for latch, outcome in outcomes:
            latch.outcome = outcome
            latch.lock.release()

    async def wait(self, slot: _Latch, seconds: float | None) -> Any:
        slot.lock.acquire(True, -1 if seconds is None else max(seconds, 0))
        return slot.outcome


class Tasks:
    def slot(self) -> asyncio.Future[Any]:
        return asyncio.Future()

    def deliver(self, outcomes: list[tuple[asyncio.Future[Any], object]]) -> None:
        loops = {future.get_loop() for future, _ in outcomes}
        for loop in loops:  # once each, since waking a loop costs more than a call
            own = outcomes if len(loops) == 1 else [x for x in outcomes if x[0].get_loop() is loop]
            with suppress(RuntimeError):  # it is closed
                loop.call_soon_threadsafe(_resolve, own)

    def wait(self, slot: asyncio.Future[Any], seconds: float | None) -> Awaitable[Any]:
        return slot if seconds is None else self._wait_for(slot, seconds)

    async def _wait_for(self, slot: asyncio.Future[Any], seconds: float) -> Any:
        timer = slot.get_loop().call_later(seconds, _resolve, [(slot, None)])
        try:
            return await slot
        finally:
            timer.cancel()


def _resolve(pairs: Iterable[tuple[asyncio.Future[Any], object]]) -> None:
    for future, outcome in pairs:
        if not future.done():
            future.set_result(outcome)


def finish(coroutine: Coroutine[Any, Any, T]) -> T:
    """Run a coroutine that waits only through `Threads`."""
    try:
        coroutine.send(None)
    except StopIteration as stop:
        result: T = stop.value
        return result
    coroutine.close()
    raise TypeError("Client cannot wait for asyncio; use AsyncClient.")


class Deadline:
    """Covers a call as a whole, with its retries."""

    __slots__ = ("_end", "seconds")

    def __init__(self, seconds: float | None) -> None:
        if seconds is not None and not seconds >= 0:
            raise InvalidInput(f"'timeout' needs a number of seconds from 0 up, got {seconds}.")
        self.seconds = None if seconds is None or seconds > _FOREVER else seconds
        self._end = None if self.seconds is None else time.monotonic() + self.seconds

    def left(self) -> float | None:
        return None if self._end is None else max(self._end - time.monotonic(), 0)

    def within(self, seconds: float) -> bool:
        return self._end is not None and self._end - time.monotonic() <= seconds

    def exceeded(self) -> DeadlineExceeded:
        return DeadlineExceeded(f"No answer came in {self.seconds:g} s.")
