"""Lets unary calls share batches.

grpcio accepts one call at a time, over several turns of the loop, however many are waiting. A light
model would run each alone before the next is seen. So a call lets those turns pass, which takes
microseconds, and waits only if another has then been accepted behind it.
"""

import asyncio

_TURNS = 4  # two are too few
_MOST_HELD = 16
_HOLD_SECONDS = 0.001  # for each call behind, which may be slow to send, or be cancelled


class Arrivals:
    def __init__(self, path: str) -> None:
        self._path, self._loop = path, asyncio.get_running_loop()
        self._coming = 0
        self._held: list[asyncio.Future[None]] = []
        self._next: asyncio.Handle | None = None

    def accepted(self, path: str) -> None:
        """Call this for each call, before its message has come."""
        self._coming += path == self._path

    def gathered(self) -> asyncio.Future[None]:
        """Await this once a call's message has come. Calls go on together, in their order."""
        self._coming = max(self._coming - 1, 0)
        self._held.append(turn := self._loop.create_future())
        if self._next is not None:
            self._next.cancel()
        self._linger(_TURNS)
        return turn

    def _linger(self, turns: int) -> None:
        if len(self._held) == _MOST_HELD or not (turns or self._coming):
            self._release()
        elif self._coming:
            self._next = self._loop.call_later(_HOLD_SECONDS, self._give_up)
        else:
            self._next = self._loop.call_soon(self._linger, turns - 1)

    def _give_up(self) -> None:
        self._coming = 0
        self._release()

    def _release(self) -> None:
        held, self._held, self._next = self._held, [], None
        for turn in held:
            if not turn.done():
                turn.set_result(None)
