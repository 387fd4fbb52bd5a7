"""A transaction that is worked out here, for commit.lua to apply if what it read still holds."""

import math
import secrets
from collections.abc import Mapping
from typing import Any, NamedTuple, TypeVar

from snoek_proto import TooLarge
from snoek_server.store.interface import Budget
from snoek_server.store.records import encode

T = TypeVar("T")

PREFIX = "snoek:"
_MOST_BYTES = 512 * 2**20  # of one value in Valkey or Redis
_LONGEST_SECONDS = 2**32


class Unread(BaseException):
    """The rule needs a record that has not been fetched. No rule's `except` may catch this."""

    def __init__(self, key: str, kind: type) -> None:
        self.key, self.kind = key, kind


class Found(NamedTuple):
    revision: str  # empty where there is no record
    record: Any


class _Put(NamedTuple):
    record: Any
    budget: Budget
    size: int
    expires: bool


class Draft:
    def __init__(self, found: Mapping[str, Found], used: Mapping[str, int]) -> None:
        self._found, self._used = found, used
        self._bounds: list[dict[str, object]] = []
        self._writes: dict[str, _Put | None] = {}
        self._begun: list[str] = []
        self._ended: list[str] = []
        self.news: dict[str, None] = {}  # the keys whose watchers are to be called

    @property
    def writes(self) -> bool:
        return bool(self._writes or self._begun or self._ended)

    @property
    def needs_commit(self) -> bool:
        """One read alone is consistent by itself."""
        return bool(self.writes or self.news or self._bounds or len(self._found) > 1)

    def get(self, key: str, kind: type[T]) -> T | None:
        if key not in self._writes and key not in self._found:
            raise Unread(key, kind)
        entry = self._writes[key] if key in self._writes else self._found[key]
        return None if entry is None else entry.record

    def has_room(self, budget: Budget, size: int) -> bool:
        holds = self._used.get(budget.name, 0) <= (most := budget.limit - size)
        self._bounds.append({"budget": budget.name, "most": most, "holds": holds})
        return holds

    def put(self, key: str, record: object, budget: Budget, size: int, *, expires: bool) -> None:
        self._writes[key], self.news[key] = _Put(record, budget, size, expires), None

    def delete(self, key: str) -> None:
        self._writes[key] = self.news[key] = None

    def signal(self, key: str) -> None:
        self.news[key] = None

    def begin_duty(self, kind: str, name: str) -> None:
        self._begun.append(f"{kind}:{name}")

    def end_duty(self, kind: str, name: str) -> None:
        self._ended.append(f"{kind}:{name}")

    def plan(self) -> tuple[dict[str, object], list[memoryview]]:
        puts = {key: put for key, put in self._writes.items() if put is not None}
        records = [memoryview(encode(put.record)) for put in puts.values()]
        if (size := max(map(len, records), default=0)) > _MOST_BYTES:
            raise TooLarge(f"The store takes {_MOST_BYTES} bytes in one record; this has {size}.")
        return {
            "revision": secrets.token_hex(8),
            "revisions": {PREFIX + key: found.revision for key, found in self._found.items()},
            "bounds": self._bounds,
            "deletes": [PREFIX + key for key in self._writes if key not in puts],
            "puts": [
                {"key": PREFIX + key, "budget": x.budget.name, "size": x.size, "lasts": _ms(x)}
                for key, x in puts.items()
            ],
            "begun": self._begun,
            "ended": self._ended,
            "news": list(self.news),
        }, records


def _ms(put: _Put) -> int:
    return math.ceil(1000 * min(put.budget.seconds, _LONGEST_SECONDS)) if put.expires else 0
