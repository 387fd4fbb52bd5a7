"""The store that replicas share, in Valkey or Redis.

Rules run here and are committed only if what they read is unchanged, so no replica ever holds a
lock that it could die or pause with. Duties are pending entries of a stream, which their holder
keeps fresh. Safety never rests on that clock: a takeover at the wrong time only repeats a run.
"""

import asyncio
import hashlib
import json
import logging
import math
import secrets
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine
from contextlib import asynccontextmanager, nullcontext, suppress
from importlib.resources import files
from typing import Any, TypeVar
from weakref import WeakValueDictionary

from redis.exceptions import NoScriptError, RedisError, ResponseError

from snoek_proto import SnoekError, Unavailable
from snoek_server.store.connection import client_for
from snoek_server.store.draft import PREFIX, Draft, Found, Unread
from snoek_server.store.interface import InDoubt, Store, Transaction
from snoek_server.store.pipe import Pipe, Unsent
from snoek_server.store.records import decode

T = TypeVar("T")

_DUTIES = PREFIX + "duties", "replicas", "any"  # the stream, its group and the one consumer
_DUTY_IDS = PREFIX + "duty-ids"
_RETRY_SECONDS = 0.25
_SILENT_SECONDS = 10  # after which a subscription is dead, since each beat is news
_QUIET_SECONDS = 60
_FAULTS = RedisError, OSError
_DOWN = "The store of tickets and sequences is unavailable. Try again later."

_log = logging.getLogger(__name__)


class SharedStore(Store):
    def __init__(self, url: str, takeover_seconds: float) -> None:
        super().__init__()
        self._redis: Any = client_for(url)
        self._script = (files(__package__) / "commit.lua").read_text()
        self._sha = hashlib.sha1(self._script.encode(), usedforsecurity=False).hexdigest()
        self._pipe = Pipe(self._redis, self.spawn)
        database = self._redis.connection_pool.connection_kwargs.get("db", 0)
        self._sender = {"channel": f"{PREFIX}news:{database}", "replica": secrets.token_hex(8)}
        self._takeover = takeover_seconds
        self._beat = min(takeover_seconds / 4, 1)
        self._down = False
        self._quiet_until = 0.0  # before the next refusal is logged
        self._steady_since = math.inf  # when its beats began to get through
        self._lines: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()
        self._tasks: set[asyncio.Task[None]] = set()

    @asynccontextmanager
    async def connected(self) -> AsyncIterator[None]:
        for chore in (self._listen, self._renew, self._adopt):
            self.spawn(self._repeat(chore))
        try:
            yield
        finally:
            while self._tasks:  # the client can swallow a cancellation
                for task in self._tasks:
                    task.cancel()
                await asyncio.wait(self._tasks, timeout=_RETRY_SECONDS)
            with suppress(*_FAULTS):
                await self._redis.aclose()

    async def run(self, rule: Callable[[Transaction], T], line: str = "") -> T:
        async with self._lines.setdefault(line, asyncio.Lock()) if line else nullcontext():
            found: dict[str, Found] = {}
            while not self._down:
                try:
                    result = rule(draft := Draft(found, self._used))
                except Unread as unread:
                    found[unread.key] = await self._read(unread.key, unread.kind)
                    continue
                except SnoekError:  # which stands only if what led to it still holds
                    if await self._commit(draft):
                        raise
                else:
                    if await self._commit(draft):
                        return result
                found = {}
        raise _Unreachable(_DOWN)

    async def insist(self, rule: Callable[[Transaction], T], line: str = "") -> T:
        while True:
            with suppress(_Unreachable, InDoubt):
                return await self.run(rule, line)
            await asyncio.sleep(_RETRY_SECONDS)

    def spawn(self, work: Coroutine[object, None, None]) -> None:
        self._tasks.add(task := asyncio.create_task(work))
        task.add_done_callback(self._tasks.discard)

    def perishable(self, prefix: str) -> int:
        return 0

    async def _read(self, key: str, kind: type) -> Found:
        try:
            revision, wire = await self._pipe.ask("HMGET", PREFIX + key, "revision", "record")
        except _FAULTS:
            raise _Unreachable(_DOWN) from None
        return Found(revision.decode(), decode(wire, kind)) if revision else Found("", None)

    async def _commit(self, draft: Draft) -> bool:
        try:
            return not draft.needs_commit or await self._send(draft, self._pipe.ask)
        except ResponseError as error:  # one that is full still answers the beats
            if time.monotonic() > self._quiet_until:
                self._quiet_until = time.monotonic() + _QUIET_SECONDS
                _log.error("The store refused a write, which gets 503: %s", error)
            raise _Unreachable(_DOWN) from None
        except _FAULTS as error:
            harmless = isinstance(error, Unsent) or not draft.writes
            raise (_Unreachable if harmless else InDoubt)(_DOWN) from None

    async def _send(self, draft: Draft, ask: Callable[..., Awaitable[Any]]) -> bool:
        plan, records = draft.plan()
        arguments = json.dumps(plan | self._sender), *records
        try:
            applied, used = await ask("EVALSHA", self._sha, "0", *arguments)
        except NoScriptError:
            applied, used = await ask("EVAL", self._script, "0", *arguments)
        before = self._used
        self._used = {x.decode(): int(size) for x, size in zip(used[::2], used[1::2], strict=True)}
        fallen = [budget for budget, size in before.items() if self._used.get(budget, 0) < size]
        for key in [*fallen, *(draft.news if applied else ())]:
            self.notify(key)
        return bool(applied)

    async def _repeat(self, chore: Callable[[], Awaitable[None]]) -> None:
        while True:
            try:
                await chore()
            except _FAULTS:
                pass  # the next beat tells the log
            except Exception:
                _log.exception("The store sent something that this server cannot read.")
            await asyncio.sleep(_RETRY_SECONDS if self._down else self._beat)

    async def _check_policy(self) -> None:
        with suppress(ResponseError):  # its user may not ask
            memory = await self._redis.info("memory")
            if memory.get("maxmemory") and memory.get("maxmemory_policy") != "noeviction":
                _log.warning(
                    "The store will drop tickets and sequences when it is full. "
                    "Set its maxmemory-policy to noeviction."
                )

    async def _listen(self) -> None:
        await self._check_policy()
        async with self._redis.pubsub() as news:
            await news.subscribe(self._sender["channel"])
            while message := await news.get_message(timeout=_SILENT_SECONDS):
                if message["type"] == "subscribe":  # anything may have changed unheard
                    sender, keys = "", list(self._watchers)
                else:
                    sender, keys = json.loads(message["data"])
                if sender != self._sender["replica"]:
                    for key in keys:
                        self.notify(key)

    async def _renew(self) -> None:
        """One beat: keep this replica's duties fresh, and learn whether the store is up."""
        (beat := Draft({}, {})).signal("beat")
        held = [f"{kind}:{name}" for kind, duties in self.duties.items() for name in duties.held]
        try:
            await self._redis.delete(PREFIX + "beat")  # fails where a failover left it read-only
            await self._send(beat, self._redis.execute_command)
            if held and (ids := [x for x in await self._redis.hmget(_DUTY_IDS, held) if x]):
                await self._redis.xclaim(*_DUTIES, 0, ids, justid=True)
        except _FAULTS as error:
            if not self._down:
                _log.error("The store is unavailable, so tickets and sequences get 503: %s", error)
            self._down, self._steady_since = True, math.inf
            await self._redis.connection_pool.disconnect(inuse_connections=False)
        else:
            if self._down:
                _log.warning("The store is available again.")
            self._down, self._steady_since = False, min(self._steady_since, time.monotonic())

    async def _adopt(self) -> None:
        # After an outage every duty is stale, and its holder gets the time to renew it.
        idle, cursor, declined = math.ceil(1000 * self._takeover), b"0", False
        while self.adopting and time.monotonic() > self._steady_since + self._takeover:
            cursor, entries, *_ = await self._redis.xautoclaim(*_DUTIES, idle, cursor)
            if left := [id for id, x in entries if not await self._see_to(x[b"duty"].decode())]:
                # Stale again at once, or a replica that can never run them could keep them.
                await self._redis.xclaim(*_DUTIES, 0, left, idle=idle, justid=True)
                declined = True
            if cursor == b"0-0":
                break
        if declined:
            await asyncio.sleep(self._takeover)

    async def _see_to(self, duty: str) -> bool:
        kind, name = duty.split(":", 1)
        try:
            return name in self.duties[kind].held or await self.duties[kind].adopt(name)
        except Unavailable:
            return False
        except Exception as error:
            _log.error("A %s could not be taken over: %s", kind, error)
            return False


class _Unreachable(Unavailable):
    """The store did not answer, or refused. Nothing has changed."""
