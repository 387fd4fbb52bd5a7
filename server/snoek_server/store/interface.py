"""What tickets and sequences need of a store.

Their logic is written as rules: plain functions of a transaction, which take effect whole or not
at all. A rule may be called several times, so it changes nothing else, and it raises only before
its first write.
"""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Coroutine
from contextlib import asynccontextmanager
from typing import NamedTuple, Protocol, TypeVar

from snoek_proto import Unavailable

T = TypeVar("T")
Watcher = Callable[[], None]

ENTRY_BYTES = 1024  # what a record is charged beside its tensors


class InDoubt(Unavailable):
    """The store stopped answering during a write, which may have taken effect."""


class Budget(NamedTuple):
    """Records that share a limit. None is ever evicted, so rules ask for room first."""

    name: str
    limit: int
    seconds: float  # that a record lasts, if it expires


class Transaction(Protocol):
    def get(self, key: str, kind: type[T]) -> T | None: ...

    def has_room(self, budget: Budget, size: int) -> bool: ...

    def put(
        self, key: str, record: object, budget: Budget, size: int, *, expires: bool
    ) -> None: ...

    def delete(self, key: str) -> None: ...

    def signal(self, key: str) -> None:
        """Call the watchers of a key, as a change to its record would."""

    def begin_duty(self, kind: str, name: str) -> None:
        """Note work that another replica must see to if this one dies."""

    def end_duty(self, kind: str, name: str) -> None: ...


class Duties(NamedTuple):
    held: Collection[str]  # those that this replica is seeing to, at any moment
    # Is given each that no replica holds. False leaves it to the others.
    adopt: Callable[[str], Awaitable[bool]]


class Store(ABC):
    def __init__(self) -> None:
        self.duties: dict[str, Duties] = {}  # by kind
        self.adopting = True
        self._used: dict[str, int] = {}
        self._watchers: dict[str, dict[Watcher, None]] = {}
        self._changed: dict[str, None] = {}

    @abstractmethod
    async def run(self, rule: Callable[[Transaction], T], line: str = "") -> T:
        """Raises Unavailable if the store is down. Rules of one `line` run in the order asked."""

    @abstractmethod
    async def insist(self, rule: Callable[[Transaction], T], line: str = "") -> T:
        """As `run`, but it waits for a store that is down. The rule must bear being repeated."""

    @abstractmethod
    def spawn(self, work: Coroutine[object, None, None]) -> None:
        """Start a coroutine that awaits only this store. It may have ended when this returns."""

    @abstractmethod
    def perishable(self, prefix: str) -> int:
        """How many records with such keys would be lost with this process."""

    @asynccontextmanager
    async def connected(self) -> AsyncIterator[None]:
        yield

    def used(self, budget: Budget) -> int:
        """Its bytes, as last heard. Whoever watches its name is told when they fall."""
        return self._used.get(budget.name, 0)

    def watch(self, key: str, watcher: Watcher) -> None:
        """Call it soon after any replica changes the key, and perhaps at other times."""
        self._watchers.setdefault(key, {})[watcher] = None

    def unwatch(self, key: str, watcher: Watcher) -> None:
        if (watchers := self._watchers.get(key)) is not None:
            watchers.pop(watcher, None)
            if not watchers:
                del self._watchers[key]

    def notify(self, key: str) -> None:
        """Call this replica's watchers of the key soon."""
        if key in self._watchers:
            if not self._changed:
                asyncio.get_running_loop().call_soon(self._call_watchers)
            self._changed[key] = None

    def _call_watchers(self) -> None:
        changed, self._changed = self._changed, {}
        for key in changed:
            for watcher in list(self._watchers.get(key, ())):
                watcher()
