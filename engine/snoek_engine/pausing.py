"""Interrupt a run from another thread: to lend its core to other work, or to abandon it."""

from collections.abc import Callable

import numpy as np


class Pause:
    """A flag that kernels can read. A backend that cannot stop in mid-run ignores it."""

    def __init__(self, handler: Callable[[], None]) -> None:
        """The run's own thread calls `handler`, which may block, or raise to end the run."""
        self._handler = handler
        self._flag = np.zeros(1, np.int64)
        self.address: int = self._flag.ctypes.data

    def request(self) -> None:
        self._flag[0] = 1

    def honour(self) -> None:
        """Called by the run, wherever it can stop."""
        if self._flag[0]:
            self._flag[0] = 0
            self._handler()
