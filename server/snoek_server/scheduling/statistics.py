"""What became of one model's requests, in plain numbers, since every request is counted."""

import time
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum, auto
from typing import Any

from snoek_proto import Unavailable

MAX_BATCH_SIZE = 1024  # larger batches count as this one, so that the table stays small
# From 10 microseconds to 50 seconds.
BOUNDS = [float(f"{digits}e{power}") for power in range(-5, 2) for digits in (1, 2.5, 5)]


class Reason(StrEnum):
    """Why a request failed, in Triton's terms."""

    REJECTED = auto()
    CANCELED = auto()
    BACKEND = auto()
    OTHER = auto()

    @classmethod
    def of(cls, error: Exception | None, *, ran: bool = False) -> "Reason":
        """No error means that its caller withdrew it."""
        if error is None:
            return cls.CANCELED
        return cls.BACKEND if ran else cls.REJECTED if isinstance(error, Unavailable) else cls.OTHER


@dataclass(slots=True)
class _Total:
    count: int = 0
    seconds: float = 0.0

    def describe(self) -> dict[str, int]:
        return {"count": self.count, "ns": round(self.seconds * 1e9)}


class Times:
    """A histogram. Each count is of the times up to its bound, and above the one before."""

    __slots__ = ("counts", "seconds")

    def __init__(self) -> None:
        self.counts, self.seconds = [0] * (len(BOUNDS) + 1), 0.0

    def total(self) -> _Total:
        return _Total(sum(self.counts), self.seconds)


class Statistics:
    def __init__(self) -> None:
        self.queue, self.compute, self.whole = Times(), Times(), Times()  # of those that succeeded
        self.failures = dict.fromkeys(Reason, 0)
        self.batches: dict[int, _Total] = defaultdict(_Total)  # by their rows
        self.rows = 0
        self._failing_seconds = self._last = 0.0

    def failed(self, reason: Reason, seconds: float = 0) -> None:
        self.failures[reason] += 1
        self._failing_seconds += seconds

    def succeeded(self, waits: Sequence[float], rows: int, ran: float, each: int = 1) -> None:
        """One batch, with the length of its run. `each` of its requests had each of the waits."""
        queue, whole, count = self.queue, self.whole, len(waits) * each
        for wait in waits:
            queue.counts[bisect_left(BOUNDS, wait)] += each
            whole.counts[bisect_left(BOUNDS, wait + ran)] += each
        self.compute.counts[bisect_left(BOUNDS, ran)] += count
        queue.seconds += each * sum(waits)
        self.compute.seconds += count * ran
        whole.seconds = queue.seconds + self.compute.seconds
        batch = self.batches[rows if rows < MAX_BATCH_SIZE else MAX_BATCH_SIZE]
        batch.count += 1
        batch.seconds += ran
        self.rows += rows
        self._last = time.time()

    def describe(self) -> dict[str, Any]:
        """In the terms of Triton's statistics extension."""
        return {
            "last_inference": round(self._last * 1000),
            "inference_stats": {
                "success": self.whole.total().describe(),
                "fail": _Total(sum(self.failures.values()), self._failing_seconds).describe(),
                "queue": self.queue.total().describe(),
                **_stages(self.compute.total()),
                **dict.fromkeys(["cache_hit", "cache_miss"], _Total().describe()),
            },
            "batch_stats": [
                {"batch_size": rows, **_stages(total)}
                for rows, total in sorted(self.batches.items())
            ],
        }


def _stages(run: _Total) -> dict[str, dict[str, int]]:
    """Clients need all three, but our copying in and out is part of the run."""
    none = _Total(run.count).describe()
    return {"compute_input": none, "compute_infer": run.describe(), "compute_output": none}
