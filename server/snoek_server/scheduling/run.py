"""A batch on its way through a worker, which the event loop can pause, resume and abandon."""

import asyncio
import time
from collections.abc import Callable, Sequence
from queue import SimpleQueue

from snoek_engine import BatchingPool, Pause
from snoek_server.access.caller import Caller, acting_for
from snoek_server.media.running import run_together
from snoek_server.repository.served import Pool
from snoek_server.scheduling.job import Job, Outputs


class _Abandoned(BaseException):
    """Not an Exception, which the engine would take for a member's failure."""


def compute(
    pool: Pool, jobs: Sequence[Job], pause: Pause | None = None
) -> Sequence[Outputs | Exception]:
    try:
        requests, media = [job.request for job in jobs], jobs[0].queue.model.media
        if media.active and isinstance(pool, BatchingPool):
            return run_together(media, pool, requests, pause)
        return pool.run_together(requests, pause)
    except Exception as error:
        return [error] * len(jobs)


class Run:
    def __init__(self, jobs: Sequence[Job], on_pause: Callable[["Run"], None]) -> None:
        self.jobs, self._on_pause = jobs, on_pause
        self.began = self.since = (
            time.monotonic()
        )  # the second is when its thread's time was last counted
        self.seconds = self.computing = 0.0
        self.yielding = self.abandoned = False
        self._loop = asyncio.get_running_loop()
        self._pause = Pause(self._wait)
        self._resumed: SimpleQueue[None] = SimpleQueue()  # a semaphore that is cheap to make
        self._callers = len(jobs)
        for job in jobs:
            job.on_leave = self._one_left

    def ask_to_yield(self) -> None:
        self.yielding = True
        self._pause.request()

    def resume(self) -> None:
        self.yielding, self.since = False, time.monotonic()
        self._resumed.put(None)

    def abandon(self) -> None:
        """End it at its next chance, even if it is paused."""
        self.abandoned = True
        self._pause.request()
        self._resumed.put(None)

    def compute(self, pool: Pool) -> Sequence[Outputs | Exception]:
        """In a worker's thread. Gives no outcomes if it is abandoned."""
        start = time.thread_time()
        try:
            # What a Python model logs, and the models that it calls, belong to its one request.
            with acting_for(self.jobs[0].caller if len(self.jobs) == 1 else Caller()):
                return compute(pool, self.jobs, self._pause)
        except _Abandoned:
            return []
        finally:
            self.computing = time.thread_time() - start

    def _wait(self) -> None:
        if not self.abandoned:
            self._loop.call_soon_threadsafe(self._on_pause, self)
            self._resumed.get()
        if self.abandoned:
            raise _Abandoned

    def _one_left(self) -> None:
        self._callers -= 1
        if not self._callers:
            self.abandon()
