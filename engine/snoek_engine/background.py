"""What workers and pools need to run a call later, in another thread."""

import os
from collections.abc import Callable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from typing import Any, TypeVar

from snoek_engine.executable import Call, Executable
from snoek_engine.tensor import snapshot

Result = TypeVar("Result")


class Background:
    """Threads that start when they are first needed, and again in a forked child."""

    def __init__(self, threads: int) -> None:
        self._threads = threads
        self._executor, self._process = self._start()

    def _start(self) -> tuple[ThreadPoolExecutor, int]:
        return ThreadPoolExecutor(self._threads, "snoek-run"), os.getpid()

    def submit(self, job: Callable[[], Result]) -> Future[Result]:
        if self._process != os.getpid():
            self._executor, self._process = self._start()
        return self._executor.submit(job)

    def finish(self) -> None:
        self._executor.shutdown()


def prepare(
    executable: Executable, inputs: Mapping[str, Any], seed: int | None
) -> Callable[[], Call]:
    """What gives a run its own, checked copy of the inputs. Only that may have to wait."""
    copies = {name: snapshot(name, value) for name, value in inputs.items()}
    check = partial(executable.check, copies, executable.next_key(seed))
    if not all(tensor.ready and not tensor.failed for tensor in copies.values()):
        return check
    call = check()  # a mistake is best raised where it is made
    return lambda: call
