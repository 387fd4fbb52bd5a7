"""What became of one model's requests, in the terms of Triton's statistics extension."""

import time
from collections import defaultdict
from dataclasses import dataclass
from typing import Any

MAX_BATCH_SIZE = 1024  # larger batches count as this one, so that the table stays small


@dataclass(slots=True)
class _Total:
    count: int = 0
    seconds: float = 0.0

    def add(self, count: int, seconds: float) -> None:
        self.count += count
        self.seconds += seconds

    def describe(self) -> dict[str, int]:
        return {"count": self.count, "ns": round(self.seconds * 1e9)}


class Statistics:
    def __init__(self) -> None:
        self._queue, self._compute, self._fail = _Total(), _Total(), _Total()
        self._batches: dict[int, _Total] = defaultdict(_Total)
        self._last = 0.0

    def failed(self, seconds: float) -> None:
        self._fail.add(1, seconds)

    def succeeded(self, requests: int, rows: int, waited: float, ran: float) -> None:
        """Requests of one batch, with the sum of their waits and the length of their run."""
        self._queue.add(requests, waited)
        self._compute.add(requests, requests * ran)
        self._batches[min(rows, MAX_BATCH_SIZE)].add(1, ran)
        self._last = time.time()

    def describe(self) -> dict[str, Any]:
        success = _Total(self._queue.count, self._queue.seconds + self._compute.seconds)
        return {
            "last_inference": round(self._last * 1000),
            "inference_stats": {
                "success": success.describe(),
                "fail": self._fail.describe(),
                "queue": self._queue.describe(),
                **_stages(self._compute),
                **dict.fromkeys(["cache_hit", "cache_miss"], _Total().describe()),
            },
            "batch_stats": [
                {"batch_size": rows, **_stages(total)}
                for rows, total in sorted(self._batches.items())
            ],
        }


def _stages(run: _Total) -> dict[str, dict[str, int]]:
    """Clients need all three, but our copying in and out is part of the run."""
    none = _Total(run.count).describe()
    return {"compute_input": none, "compute_infer": run.describe(), "compute_output": none}
