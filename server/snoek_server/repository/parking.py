"""Requests that wait for their model to load on its first use, in the order of their arrival."""

import asyncio
from collections.abc import Awaitable, Callable
from contextvars import copy_context
from typing import Protocol

from snoek_proto import Unavailable

MOST_PARKED, MOST_PARKED_BYTES = 1024, 256 * 2**20  # of each model


class Work(Protocol):
    """What a transport holds of an accepted request."""

    def cancel(self) -> object: ...


class Parked:
    def __init__(self, start: Callable[[], Work], fail: Callable[[Exception], None]) -> None:
        self._waiting: tuple[Callable[[], Work], Callable[[Exception], None]] | None = start, fail
        self._work: Work | None = None
        self.context = copy_context()  # its caller's

    def cancel(self) -> None:
        self._waiting = None
        if self._work is not None:
            self._work.cancel()

    def go(self, error: Exception | None) -> None:
        if self._waiting is None:
            return
        (start, fail), self._waiting = self._waiting, None
        if error is None:
            try:
                self._work = start()
                return
            except Exception as refusal:
                error = refusal
        fail(error)


class Parking:
    def __init__(self, wake: Callable[[str], Awaitable[None]]) -> None:
        self._wake = wake
        self.lines: dict[str, list[Parked]] = {}
        self._sizes: dict[str, int] = {}
        self._tasks: set[asyncio.Task[None]] = set()

    def add(self, name: str, request: Parked, size: int) -> Parked:
        if name not in self.lines:
            self.lines[name], self._sizes[name] = [], 0
            self._tasks.add(task := asyncio.create_task(self._release(name)))
            task.add_done_callback(self._tasks.discard)
        elif len(self.lines[name]) >= MOST_PARKED or self._sizes[name] + size > MOST_PARKED_BYTES:
            raise Unavailable(f"Model {name!r} is still loading, and its queue is full.")
        self.lines[name].append(request)
        self._sizes[name] += size
        return request

    async def _release(self, name: str) -> None:
        failure = None
        try:
            await self._wake(name)
        except Exception as error:
            failure = error
        del self._sizes[name]
        for request in self.lines.pop(name):
            request.context.run(request.go, failure)
