"""The store of a lone server. It never waits, so it is its own transaction."""

import asyncio
from collections.abc import Callable, Coroutine
from typing import Any, TypeVar

from snoek_server.store.interface import Budget, Store, Transaction

T = TypeVar("T")


class MemoryStore(Store):
    def __init__(self) -> None:
        super().__init__()
        # The record, its budget's name, its size, and what ends it.
        self._entries: dict[str, tuple[Any, str, int, asyncio.TimerHandle | None]] = {}

    async def run(self, rule: Callable[[Transaction], T], line: str = "") -> T:
        return rule(self)

    insist = run

    def spawn(self, work: Coroutine[object, None, None]) -> None:
        for _ in work.__await__():  # a task would cost more than a small model's run
            raise RuntimeError("Only the store may be awaited.")

    def perishable(self, prefix: str) -> int:
        return sum(key.startswith(prefix) for key in self._entries)

    def get(self, key: str, kind: type[T]) -> T | None:
        return entry[0] if (entry := self._entries.get(key)) else None

    def has_room(self, budget: Budget, size: int) -> bool:
        return self._used.get(budget.name, 0) + size <= budget.limit

    def put(self, key: str, record: object, budget: Budget, size: int, *, expires: bool) -> None:
        self.delete(key)
        timer = None
        if expires:
            timer = asyncio.get_running_loop().call_later(budget.seconds, self.delete, key)
        self._entries[key] = record, budget.name, size, timer
        self._used[budget.name] = self._used.get(budget.name, 0) + size

    def delete(self, key: str) -> None:
        if entry := self._entries.pop(key, None):
            _, budget, size, timer = entry
            self._used[budget] -= size
            if timer is not None:
                timer.cancel()
            if budget in self._watchers:
                self.notify(budget)
        if key in self._watchers:
            self.notify(key)

    signal = Store.notify

    def begin_duty(self, kind: str, name: str) -> None:
        pass  # no other replica could take it over

    end_duty = begin_duty
