"""Commands that are waiting go to the store together, since a round trip costs more than they do.

So a crowd needs one connection, and cannot starve the beats that share its pool.
"""

import asyncio
from collections import deque
from collections.abc import Callable, Coroutine
from contextlib import suppress
from typing import Any

from redis.exceptions import RedisError

Part = str | memoryview
_Waiting = tuple[tuple[Part, ...], asyncio.Future[Any]]

_MOST_COMMANDS = 256  # at once
_SMALL_BYTES = 2**16  # a larger command travels alone, and holds no other up


class Unsent(RedisError):
    """The commands ahead of it got no answer, so the store never saw this one."""


class Pipe:
    def __init__(self, redis: Any, spawn: Callable[[Coroutine[object, None, None]], None]) -> None:
        self._redis, self._spawn = redis, spawn
        self._waiting: deque[_Waiting] = deque()
        self._sending = False

    def ask(self, *command: Part) -> Any:
        """Await it for the reply."""
        if sum(map(len, command)) > _SMALL_BYTES:
            return self._redis.execute_command(*command)
        self._waiting.append((command, reply := asyncio.get_running_loop().create_future()))
        if not self._sending:
            self._sending = True
            self._spawn(self._send_all())
        return reply

    async def _send_all(self) -> None:
        try:
            while self._waiting:
                count = min(len(self._waiting), _MOST_COMMANDS)
                await self._send([self._waiting.popleft() for _ in range(count)])
        finally:
            self._sending = False

    async def _send(self, batch: list[_Waiting]) -> None:
        batch = [(command, reply) for command, reply in batch if not reply.cancelled()]
        pipeline = self._redis.pipeline(transaction=False)
        for command, _ in batch:
            pipeline.execute_command(*command)
        try:
            answers = await pipeline.execute(raise_on_error=False)
        except Exception as error:  # the rest would each wait as long again
            answers = [error] * len(batch) + [Unsent() for _ in self._waiting]
            batch += self._waiting
            self._waiting.clear()
        for (_, reply), answer in zip(batch, answers, strict=True):
            with suppress(asyncio.InvalidStateError):  # its caller has left
                (reply.set_exception if isinstance(answer, Exception) else reply.set_result)(answer)
