"""The threads that join a run while cores are free. Between runs they sleep."""

import os
import threading
from collections.abc import Sequence
from contextlib import suppress
from functools import cache

import numpy as np

from snoek_engine.backends.cpu.library import library
from snoek_engine.backends.cpu.memory import allocate


class _Helper:
    def __init__(self, lock: threading.Lock) -> None:
        self._lock, self._alarm = lock, threading.Lock()
        memory, self._address = allocate(8)
        self._mailbox = memory.view(np.int64)  # the address of its share, or 0 while it is free
        self._kept: object = None
        threading.Thread(target=self._serve, name="snoek-helper", daemon=True).start()

    def offer(self, share: bytes, keep: object) -> bool:
        if self._mailbox[0]:
            return False
        self._kept = share, keep  # it may still be reading these when the run has ended
        library().post(share, self._address)
        if self._alarm.locked():
            self._alarm.release()
        return True

    def _serve(self) -> None:
        while self._alarm.acquire():
            library().assist(None, self._address)
            with self._lock:
                if not self._mailbox[0]:
                    self._kept = None


class Helpers:
    def __init__(self) -> None:
        self._all: list[_Helper] = []
        self._lock = threading.Lock()

    def recruit(self, shares: Sequence[bytes], keep: object) -> None:
        """Hand out what free helpers will take. The run's own thread does the rest."""
        with self._lock, suppress(RuntimeError):  # no thread can start once the main one has ended
            while len(self._all) < len(shares):
                self._all.append(_Helper(self._lock))
            free = iter(self._all)
            for share in shares:
                any(helper.offer(share, keep) for helper in free)


@cache
def helpers() -> Helpers:
    return Helpers()


os.register_at_fork(after_in_child=helpers.cache_clear)
