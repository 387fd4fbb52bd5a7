"""Free the models that have been replaced, once their last requests have ended."""

import asyncio
import gc
from collections.abc import Callable, Iterable
from weakref import WeakSet

from snoek_engine.heap import release_memory
from snoek_server.repository.served import ServedModel

_FIRST_PAUSE, _LAST_PAUSE = 0.05, 60  # seconds


def set_aside() -> None:
    """Hide what is loaded from the collector, or every full collection would walk it all."""
    release_memory()
    gc.freeze()


def sweep() -> None:
    gc.unfreeze()
    set_aside()


class Sweeper:
    """A model is never closed under a request that holds it: it goes when nothing does."""

    def __init__(self, is_busy: Callable[[ServedModel], bool]) -> None:
        self._is_busy = is_busy
        self.retired: WeakSet[ServedModel] = WeakSet()
        self._timer: asyncio.TimerHandle | None = None

    def add(self, models: Iterable[ServedModel]) -> None:
        for model in models:
            self.retired.add(model)
            self._after(_FIRST_PAUSE)

    def _after(self, pause: float) -> None:
        if self._timer is not None:
            self._timer.cancel()
        self._timer = asyncio.get_running_loop().call_later(pause, self._look, pause)

    def _look(self, pause: float) -> None:
        if self.retired and all(map(self._is_busy, self.retired)):
            self._after(pause)
            return
        sweep()
        if self.retired and pause < _LAST_PAUSE:  # such as for a reply that is still being sent
            self._after(4 * pause)
