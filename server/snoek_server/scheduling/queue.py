"""One model's waiting requests: which are let in, and which run together next."""

import asyncio
import math
import time
from collections import OrderedDict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice

from snoek_engine import Request
from snoek_proto import Unavailable
from snoek_proto.inference import Array
from snoek_server.parameters import Options
from snoek_server.repository import ServedModel

Outputs = dict[str, Array]

BATCH_SECONDS = 0.05  # a longer run gains little speed, and its first member waits for all of it
LEAST_BATCH = 4  # times its first member: a slow model may be slow because it reads its weights
LOOK_AHEAD = 1024  # jobs that are considered for one batch
MOST_PASSED = 15  # urgent batches in a row, after which the oldest job has a turn
NEW_SHARE = 0.25  # of the latest run, in an average of costs


@dataclass(eq=False, slots=True)
class Job:
    """An accepted request. It ends when its future does; cancel that to withdraw it."""

    queue: "Queue"
    future: asyncio.Future[Outputs]
    priority: int
    size: int
    request: Request = field(init=False)  # from when it is ready to run
    ready_since: float = math.inf
    started: bool = False
    timer: asyncio.TimerHandle | None = None
    # Is asked at its turn. A job that it refuses is out of the queue until it is made ready again.
    may_start: Callable[[], bool] | None = None
    commit: Callable[[Outputs], None] | None = None  # is given the outputs first, and may raise

    def stop_clock(self) -> None:
        if self.timer is not None:
            self.timer.cancel()

    def end(self, outcome: Outputs | Exception) -> None:
        if self.future.done():
            return
        if isinstance(outcome, Exception):
            self.future.set_exception(outcome)
            return
        try:
            if self.commit is not None:
                self.commit(outcome)
        except Exception as error:
            self.future.set_exception(error)
        else:
            self.future.set_result(outcome)


@dataclass(slots=True)
class _Level:
    """The jobs of one priority that are ready to run, oldest first."""

    jobs: OrderedDict[Job, None] = field(default_factory=OrderedDict)
    size: int = 0


class Queue:
    def __init__(self, model: ServedModel, on_ready: Callable[["Queue"], None]) -> None:
        self.model, self._settings, self._on_ready = model, model.settings, on_ready
        self._waiting: set[Job] = set()  # with the steps that wait for their turn in a sequence
        self._waiting_size = 0
        self._levels: dict[int, _Level] = {}
        self._passed = 0  # batches in a row that went ahead of less urgent jobs
        self._job_seconds = self._byte_seconds = 0.0  # 0 until a run has been measured

    def check_room(self, size: int) -> None:
        if len(self._waiting) >= self._settings.max_queue_size:
            raise self._full(f"{self._settings.max_queue_size} requests")
        if self._waiting and self._waiting_size + size > self._settings.max_queue_bytes:
            raise self._full(f"{self._settings.max_queue_bytes} bytes")

    def admit(self, inputs: Iterable[Array], options: Options, patience: float) -> Job:
        """Give a request a place, unless it would have to wait for longer than `patience`."""
        size, priority = max(size_of(inputs), 1), options.priority or self._settings.priority
        self.check_room(size)
        if self._backlog(priority) > patience:
            raise self._full(f"more work than can be done in {patience:.3g} s")
        loop = asyncio.get_running_loop()
        job = Job(self, loop.create_future(), priority, size)
        job.future.add_done_callback(lambda _: self._remove(job))
        if limits := list(filter(None, [options.timeout / 1e6, self._settings.timeout_ms / 1e3])):
            job.timer = loop.call_later(min(limits), self._expire, job, min(limits))
            job.future.add_done_callback(lambda _: job.stop_clock())
        self._add(job)
        return job

    def make_ready(self, job: Job, request: Request) -> None:
        self._add(job)
        job.request, job.ready_since = request, time.monotonic()
        level = self._levels.get(job.priority) or self._levels.setdefault(job.priority, _Level())
        level.jobs[job] = None
        level.size += job.size
        self._on_ready(self)

    def due(self) -> float:
        """When the next batch should start: at once, at the end of the window, or never."""
        if not self._levels:
            return math.inf
        if not self._settings.window_ms:
            return -math.inf
        batch, complete = self._next_batch()
        return -math.inf if complete else batch[0].ready_since + self._settings.window_ms / 1e3

    def take(self) -> list[Job]:
        """The next batch. It is empty if all of its callers have just left, or must wait."""
        batch, _ = self._next_batch()
        self._passed = (self._passed + 1) % (MOST_PASSED + 1) if len(self._levels) > 1 else 0
        for job in batch:
            self._remove(job)
            if not job.future.done() and (job.may_start is None or job.may_start()):
                job.started = True
                job.stop_clock()
        return [job for job in batch if job.started]

    def measured(self, batch: Sequence[Job], seconds: float) -> None:
        share = NEW_SHARE if self._job_seconds else 1
        self._job_seconds += share * (seconds / len(batch) - self._job_seconds)
        self._byte_seconds += share * (seconds / sum(x.size for x in batch) - self._byte_seconds)

    def cancel_all(self) -> None:
        for job in self._waiting:
            job.future.cancel()

    def _next_batch(self) -> tuple[list[Job], bool]:
        """The next level's oldest job and those that can join it, and whether it is full."""
        jobs: Iterator[Job] = islice(self._next_level().jobs, LOOK_AHEAD)
        batch, pool = [first := next(jobs)], self.model.pool
        if not pool.can_join(first.request, first.request):
            return batch, True
        affordable = BATCH_SECONDS / self._byte_seconds if self._byte_seconds else 0
        room = pool.max_rows or max(affordable, LEAST_BATCH * first.size)
        room -= first.request.rows if pool.max_rows else first.size
        for job in jobs:
            if pool.can_join(first.request, job.request):
                if (room := room - (job.request.rows if pool.max_rows else job.size)) < 0:
                    break
                batch.append(job)
        return batch, room <= 0

    def _next_level(self) -> _Level:
        if self._passed < MOST_PASSED:
            return self._levels[min(self._levels)]
        return min(self._levels.values(), key=lambda level: next(iter(level.jobs)).ready_since)

    def _backlog(self, priority: int) -> float:
        """The seconds of work ahead of a new job. Either estimate alone can be far too high."""
        ahead = [level for key, level in self._levels.items() if key <= priority]
        by_count = sum(len(level.jobs) for level in ahead) * self._job_seconds
        by_size = sum(level.size for level in ahead) * self._byte_seconds
        return min(by_count, by_size) / self.model.pool.size

    def _add(self, job: Job) -> None:
        if job not in self._waiting:
            self._waiting.add(job)
            self._waiting_size += job.size

    def _remove(self, job: Job) -> None:
        if job not in self._waiting:
            return
        self._waiting.remove(job)
        self._waiting_size -= job.size
        if (level := self._levels.get(job.priority)) and job in level.jobs:
            del level.jobs[job]
            level.size -= job.size
            if not level.jobs:
                del self._levels[job.priority]

    def _expire(self, job: Job, seconds: float) -> None:
        # Triton's users match on the first three words.
        waited = f"{seconds:g} s in the queue of model {self.model.name!r}"
        job.end(Unavailable(f"Request timeout expired after {waited}."))

    def _full(self, holds: str) -> Unavailable:
        return Unavailable(
            f"Exceeds maximum queue size: the queue of model {self.model.name!r} holds {holds}. "
            "Try again later."
        )


def size_of(arrays: Iterable[Array]) -> int:
    return sum(x.nbytes + (sum(map(len, x.flat)) if x.dtype.hasobject else 0) for x in arrays)
