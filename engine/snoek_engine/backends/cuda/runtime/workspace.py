"""A worker's stream and arena, and the playing of plans in them."""

import logging
import weakref
from collections import OrderedDict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import cupy
import cupyx
import numpy as np

from snoek_engine.backends.cuda.calls import Call, Launch, Product
from snoek_engine.backends.cuda.runtime import cublas, transfers
from snoek_engine.backends.cuda.runtime.gpu import Gpu, Lane, Prepared
from snoek_engine.backends.cuda.tape import Plan
from snoek_engine.backends.planned.arena import NoKernel
from snoek_engine.backends.planned.views import View
from snoek_engine.config import WorkerConfig
from snoek_engine.operators import Array

log = logging.getLogger(__name__)

GRAPHS_KEPT = 1024
MOST_HEADROOM = 256 * 2**20
ARENA_KEPT = 2**30  # a larger arena is given back once a whole run needs under a quarter of it
CAPTURE_RETRY = 1000  # plays
LEAST_CAPTURED = 3  # calls; fewer are launched as quickly one by one


@dataclass
class _Binding:
    """A plan's calls, at this worker's addresses."""

    lane: Lane
    calls: Sequence[Callable[[], object]]
    size: int
    constants: Array
    plays: int = 0
    graph: Any = None

    def play(self) -> None:
        """A shape that comes once is not worth a graph, and libraries set up on first use."""
        self.plays += 1
        if self.plays == 2 and len(self.calls) >= LEAST_CAPTURED:
            try:
                self.graph = self._capture()
            except (RuntimeError, cublas.LibraryError) as error:
                # Another thread can spoil a capture, by waiting for the whole device.
                log.warning("A CUDA graph was not captured, and will be tried again: %s", error)
                self.plays = -CAPTURE_RETRY
        if self.graph is None:
            self._launch()
        else:
            self.graph.launch(self.lane.stream)

    def _launch(self) -> None:
        for call in self.calls:
            call()

    def _capture(self) -> Any:
        self.lane.stream.begin_capture()
        try:
            self._launch()
        finally:
            graph = self.lane.stream.end_capture()
        return graph


class Workspace:
    def __init__(self, gpu: Gpu, config: WorkerConfig) -> None:
        self.gpu, self.limit, self.loop_limit = gpu, config.memory_limit, config.loop_limit
        self.terms = self.limit  # what its plans depend on
        self.keeps_outputs = False  # on the GPU
        self._threads, self._needed = config.threads, 0
        self._bindings: OrderedDict[Plan, _Binding | None] = OrderedDict()
        with gpu.using():
            try:
                self._stream = gpu.idle_streams.pop()
            except IndexError:
                self._stream = cupy.cuda.Stream(non_blocking=True)
            self._status = cupyx.zeros_pinned(1, np.int32)  # kernels write to it where it is
            self._arena = gpu.allocate(0)
        weakref.finalize(self, _retire, gpu, self._stream).atexit = False

    @contextmanager
    def running(self, inputs: Sequence[Any]) -> Iterator[None]:
        """Work inside goes to this worker's stream, and is done at the end."""
        for array in inputs:
            if isinstance(array, cupy.ndarray):  # its owner may still be computing it
                cupy.cuda.get_current_stream(array.device.id).synchronize()
        self._needed = 0
        with self.gpu.using(), self._stream:
            try:
                yield
            finally:
                self._stream.synchronize()
            if self._arena.size > max(ARENA_KEPT, 4 * self._needed):
                self._resize(0)

    def hand_over(self, array: Any) -> Any:
        """A model's output, where its caller wants it."""
        if self.keeps_outputs or not isinstance(array, cupy.ndarray):
            return array
        array = cupy.asarray(array, order="C")
        return transfers.download(array.data.ptr, array.shape, array.dtype, self._stream)

    def run(self, plan: Plan, arrays: list[Any]) -> list[Array] | None:
        """The plan's outputs, or None if a library or a kernel refused its shapes or data."""
        if (binding := self._binding(plan)) is None:
            return None
        lane, self._status[0], self._needed = binding.lane, 0, max(self._needed, binding.size)
        sent = [
            transfers.upload(array, lane.address(view), lane.stream, self._threads)
            for view, array in zip(plan.inputs, arrays, strict=True)
            if view is not None
        ]
        binding.play()
        outputs = [*map(self._take, [lane] * len(plan.outputs), plan.outputs, plan.leaving)]
        lane.stream.synchronize()
        del sent
        return None if self._status[0] else outputs

    def _take(self, lane: Lane, output: View | Array, leaving: bool) -> Any:
        if not isinstance(output, View):
            return output.copy()
        # CuPy has only the types that are built into numpy.
        if (leaving and not self.keeps_outputs) or output.dtype.isbuiltin != 1:
            return transfers.download(lane.address(output), output.shape, output.dtype, lane.stream)
        array = cupy.empty(output.shape, output.dtype)
        transfers.copy(array.data.ptr, lane.address(output), array.nbytes, lane.stream)
        return array

    def _binding(self, plan: Plan) -> _Binding | None:
        if plan not in self._bindings:
            try:
                binding = self._bind(plan)
            except (NoKernel, cublas.LibraryError) as error:
                log.warning("A CUDA library refused a call: %s", error)
                binding = None
            self._bindings[plan] = binding
            if len(self._bindings) > GRAPHS_KEPT:
                self._bindings.popitem(last=False)
        self._bindings.move_to_end(plan)
        return self._bindings[plan]

    def _bind(self, plan: Plan) -> _Binding:
        prepared = [self._prepare(call, plan.weights.fast) for call in plan.calls]
        size = plan.arena + max((call.scratch for call in prepared), default=0)
        if size > self._arena.size:
            self._resize(size + min(size, MOST_HEADROOM))  # each move costs every graph
        constants = self.gpu.upload(plan.constants, cupy.empty(plan.constants.size, np.uint8))
        regions: tuple[Any, ...] = self._arena, plan.weights.memory[self.gpu.number], constants
        bases = 0, *(memory.data.ptr for memory in regions), self._status.ctypes.data
        lane = Lane(self._stream, bases, bases[1] + plan.arena)
        return _Binding(lane, [call.bind(lane) for call in prepared], size, constants)

    def _resize(self, size: int) -> None:
        self._bindings.clear()
        self._arena = self.gpu.allocate(0)  # the old one goes first
        self._arena = self.gpu.allocate(size)

    def _prepare(self, call: Call, fast: bool) -> Prepared:
        if isinstance(call, Launch):
            return self.gpu.prepare(call)
        if isinstance(call, Product):
            return cublas.prepare(call, self.gpu.number, fast)
        from snoek_engine.backends.cuda.runtime import cudnn  # slow, and many models never need it

        return cudnn.prepare(call, self.gpu.number, fast)


def _retire(gpu: Gpu, stream: Any) -> None:
    with gpu.using():
        cupy.get_default_memory_pool().free_all_blocks(stream)
    gpu.idle_streams.append(stream)
