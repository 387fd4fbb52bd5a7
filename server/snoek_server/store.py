"""Where tickets and the state of sequences are kept."""

import asyncio
from collections.abc import Callable, Hashable
from typing import Generic, NamedTuple, TypeVar

Value = TypeVar("Value")

ENTRY_BYTES = 1024  # what an entry is charged beside its tensors, for Python's own objects


class _Entry(NamedTuple, Generic[Value]):
    value: Value
    size: int
    timer: asyncio.TimerHandle | None


class Store(Generic[Value]):
    """Entries leave only when they are popped or their time is up. Callers check for room."""

    def __init__(self, seconds: float, limit: int) -> None:
        self.seconds, self.limit = seconds, limit
        self._entries: dict[Hashable, _Entry[Value]] = {}
        self._used = 0
        self.on_expiry: Callable[[], None] = lambda: None

    @property
    def overfull(self) -> bool:
        return self._used > self.limit

    def room(self, key: Hashable = None) -> int:
        """The bytes that a new entry could have, or this one if it were replaced."""
        entry = self._entries.get(key)
        return self.limit - self._used + (entry.size if entry else -ENTRY_BYTES)

    def size(self, key: Hashable) -> int:
        return self._entries[key].size

    def get(self, key: Hashable) -> Value | None:
        entry = self._entries.get(key)
        return None if entry is None else entry.value

    def put(self, key: Hashable, value: Value, size: int, *, expires: bool = True) -> None:
        self.pop(key)
        loop = asyncio.get_running_loop()
        timer = loop.call_later(self.seconds, self._expire, key) if expires else None
        self._entries[key] = _Entry(value, size, timer)
        self._used += size + ENTRY_BYTES

    def set_expiry(self, key: Hashable, *, expires: bool) -> None:
        """Stop an entry's clock, or start it afresh."""
        if (entry := self._entries.get(key)) is not None:
            self.put(key, entry.value, entry.size, expires=expires)

    def pop(self, key: Hashable) -> None:
        if (entry := self._entries.pop(key, None)) is not None:
            self._used -= entry.size + ENTRY_BYTES
            if entry.timer is not None:
                entry.timer.cancel()

    def _expire(self, key: Hashable) -> None:
        self.pop(key)
        self.on_expiry()
