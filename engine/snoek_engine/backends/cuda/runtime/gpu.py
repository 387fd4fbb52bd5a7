"""What the workers on one GPU share, and what a call needs to know of the worker that makes it."""

from collections.abc import Callable, Collection, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache, partial
from typing import Any, NamedTuple

import cupy
import numpy as np

from snoek_engine.backends.cuda.calls import REGION_BITS, Argument, Launch, Source
from snoek_engine.backends.cuda.weights import Block
from snoek_engine.backends.planned.views import View
from snoek_engine.cores import available_cores
from snoek_proto import Unavailable

OUT_OF_MEMORY = 2  # cudaErrorMemoryAllocation


class Lane(NamedTuple):
    """Where a worker's calls run."""

    stream: Any
    bases: tuple[int, ...]  # by Region
    scratch: int  # the address of memory that each call may use while it runs

    def address(self, view: View | None) -> int:
        region, offset = divmod(0 if view is None else view.address, 1 << REGION_BITS)
        return self.bases[region] + offset


class Prepared(NamedTuple):
    scratch: int  # bytes
    bind: Callable[[Lane], Callable[[], object]]


class Gpu:
    def __init__(self, number: int) -> None:
        self.number = number
        self.idle_streams: list[Any] = []  # reused, since CuPy's pool keeps memory by stream
        self._modules: dict[Source, Any] = {}

    @contextmanager
    def using(self) -> Iterator[None]:
        """Make this the thread's device, and say plainly when it runs out of memory."""
        try:
            with cupy.cuda.Device(self.number):
                yield
        except (cupy.cuda.memory.OutOfMemoryError, cupy.cuda.runtime.CUDARuntimeError) as error:
            if getattr(error, "status", OUT_OF_MEMORY) != OUT_OF_MEMORY:
                raise
            free, total = (size // 2**20 for size in cupy.cuda.Device(self.number).mem_info)
            message = f"GPU {self.number} is out of memory: {free:,} of its {total:,} MiB are free."
            raise Unavailable(message) from None

    def allocate(self, size: int) -> Any:
        """Bytes that go back to the driver when they are dropped, and not to CuPy's pool."""
        size = max(size, 1)  # so that it has an address
        try:
            memory = cupy.cuda.Memory(size)
        except cupy.cuda.runtime.CUDARuntimeError:
            cupy.get_default_memory_pool().free_all_blocks()
            memory = cupy.cuda.Memory(size)
        return cupy.ndarray(size, np.uint8, cupy.cuda.MemoryPointer(memory, 0))

    def upload(self, block: Block, memory: Any) -> Any:
        for offset, values in block.contents():
            memory[offset : offset + values.size].set(values)
        cupy.cuda.get_current_stream().synchronize()
        return memory

    def compile(self, sources: Collection[Source]) -> None:
        """CuPy keeps the results on disk."""

        def module(source: Source) -> None:
            with self.using():
                compiled = cupy.RawModule(code=source.code, options=source.options)
                compiled.compile()
                self._modules[source] = compiled

        with ThreadPoolExecutor(available_cores()) as threads:
            list(threads.map(module, set(sources).difference(self._modules)))

    @cache  # noqa: B019 (a Gpu lasts as long as the process)
    def _kernel(self, source: Source, name: str) -> Any:
        return self._modules[source].get_function(name)

    def prepare(self, call: Launch) -> Prepared:
        def bind(lane: Lane) -> Callable[[], object]:
            arguments = tuple(_passed(argument, lane) for argument in call.arguments)
            kernel = self._kernel(call.source, call.kernel)
            return partial(kernel, call.grid, (call.threads,), arguments)

        return Prepared(0, bind)


def _passed(argument: Argument, lane: Lane) -> Any:
    if isinstance(argument, list):
        words = np.array([_passed(field, lane) for field in argument], np.int64)
        return words.view([("words", np.int64, words.shape)])
    return lane.address(argument) if argument is None or isinstance(argument, View) else argument


gpu = cache(Gpu)
