"""Interrupt a run from another thread: to lend its core to other work, or to abandon it."""

import ctypes
from collections.abc import Callable


class Pause:
    """A flag that kernels can read. A backend that cannot stop in mid-run ignores it."""

    def __init__(self, handler: Callable[[], None]) -> None:
        """The run's own thread calls `handler`, which may block, or raise to end the run."""
        self._handler = handler
        self._flag = ctypes.c_int64()
        self.address = ctypes.addressof(self._flag)

    def request(self) -> None:
        self._flag.value = 1

    def honour(self) -> None:
        """Called by the run, wherever it can stop."""
        if self._flag.value:
            self._flag.value = 0
            self._handler()
