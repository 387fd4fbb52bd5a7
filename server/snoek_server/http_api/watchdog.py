"""Close HTTP connections that are idle or stalled.

One round over all of them spares each request a timer. Time is counted in rounds, so that callers
are not blamed when it is the server that was held up.
"""

import asyncio
import math
from collections.abc import Collection
from dataclasses import dataclass

from snoek_server.http_api.connection import Connection, Phase

LEAST_PROGRESS = 2**14  # bytes; less than this for `stall_seconds` is a stall

_LEAST_ROUNDS = 10  # in a timeout


@dataclass(slots=True)
class _Watch:
    phase: Phase
    mark: int  # the bytes that were heard, or unsent, when the clock started
    seconds: float = 0.0
    used: bool = False


class Watchdog:
    def __init__(
        self, connections: Collection[Connection], stall_seconds: float, idle_seconds: float
    ) -> None:
        self._connections, self._stall = connections, stall_seconds
        self._watches: dict[Connection, _Watch] = {}
        self._period = min(1, stall_seconds / _LEAST_ROUNDS, idle_seconds / _LEAST_ROUNDS)
        self._patience = {
            Phase.IDLE: idle_seconds,
            Phase.RECEIVING: stall_seconds,
            Phase.WORKING: math.inf,
            Phase.SENDING: stall_seconds,
            Phase.CLOSING: 0,
        }

    async def keep_watch(self) -> None:
        while True:
            await asyncio.sleep(self._period)
            self.look(self._period)

    def look(self, seconds: float) -> None:
        """A round, this long after the last."""
        self._watches = {x: self._look_at(x, seconds) for x in list(self._connections)}

    def _look_at(self, connection: Connection, seconds: float) -> _Watch:
        phase = connection.phase()
        sending = phase is Phase.SENDING
        mark = connection.wire.get_write_buffer_size() if sending else connection.heard
        watch = self._watches.get(connection) or _Watch(Phase.WORKING, mark)
        answered, connection.answered = connection.answered, False
        if answered or phase is not watch.phase or abs(mark - watch.mark) >= LEAST_PROGRESS:
            return _Watch(phase, mark, used=watch.used or answered)
        watch.seconds += seconds
        silent = phase is Phase.IDLE and not watch.used
        if watch.seconds < (self._stall if silent else self._patience[phase]):
            return watch
        if sending:
            connection.wire.abort()
        elif phase is Phase.CLOSING:
            connection.wire.close()
        else:
            connection.hang_up(408, f"The request stalled for {self._stall:g} s.")
        return watch
