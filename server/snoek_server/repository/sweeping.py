"""Free the models that have been replaced, once their last requests have ended.

A model's threads, processes and arenas go with its last reference. Its graph and weights are in
cycles, and the collection that frees those holds up every request, so it waits for enough.
"""

import asyncio
import gc
from collections.abc import Callable
from weakref import WeakKeyDictionary

import psutil

from snoek_engine.heap import release_memory
from snoek_server.repository.served import ServedModel

WASTE_SHARE = 1 / 64  # of the server's memory, which may wait for a collection
GRAPH_BYTES = 2**17  # about what a small model holds besides its weights
_FIRST_PAUSE, _LAST_PAUSE = 0.05, 60  # seconds
_HELD_SECONDS = 0.5  # after which an idle model that is still there is taken to be in a cycle


def set_aside() -> None:
    """Hide what is loaded from the collector, or every full collection would walk it all."""
    release_memory()
    gc.freeze()


class Sweeper:
    """A model is never closed under a request that holds it: it goes when nothing does."""

    def __init__(self, release: Callable[[ServedModel], bool]) -> None:
        """`release` lets go of a model's queue, unless that has work. It says whether it did."""
        self._release = release
        self.retired: WeakKeyDictionary[ServedModel, int] = WeakKeyDictionary()  # with their sizes
        self._waste = 0  # of those, and of those that have gone since the last collection
        self._timer: asyncio.TimerHandle | None = None

    def add(self, model: ServedModel, size: int) -> None:
        self.retired[model] = size + GRAPH_BYTES
        self._waste += size + GRAPH_BYTES
        self._after(_FIRST_PAUSE)

    def sweep(self, *, anyway: bool = False) -> None:
        busy = sum(size for model, size in self.retired.items() if not self._release(model))
        if anyway or self._waste - busy > WASTE_SHARE * psutil.Process().memory_info().rss:
            gc.unfreeze()
            set_aside()
            self._waste = sum(self.retired.values())
        else:
            release_memory()

    def _after(self, pause: float) -> None:
        if self._timer is not None:
            self._timer.cancel()
        self._timer = asyncio.get_running_loop().call_later(pause, self._look, pause)

    def _look(self, pause: float) -> None:
        if self.retired and not any(map(self._release, self.retired)):
            self._after(pause)
            return
        self.sweep(anyway=pause > _HELD_SECONDS and bool(self.retired))
        if self.retired and pause < _LAST_PAUSE:  # such as for a reply that is still being sent
            self._after(4 * pause)
