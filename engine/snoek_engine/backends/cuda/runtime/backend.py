"""The CUDA backend: segments that play as CUDA graphs, and definitions on CuPy between them."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import cycle
from typing import Any

import cupy
import numpy as np
import onnx_ir as ir

from snoek_engine.backends import Backend
from snoek_engine.backends.cuda.lowering import lower_graph
from snoek_engine.backends.cuda.runtime.coverage import OnGpu
from snoek_engine.backends.cuda.runtime.gpu import gpu
from snoek_engine.backends.cuda.runtime.transfers import host_array
from snoek_engine.backends.cuda.runtime.workspace import Workspace
from snoek_engine.config import WorkerConfig
from snoek_engine.devices import gpu_count
from snoek_engine.operators import Array
from snoek_engine.program import Program, Run, Step
from snoek_engine.tensor import Tensor
from snoek_proto import Unavailable


class CudaBackend(Backend):
    array_types = np.ndarray, cupy.ndarray

    def __init__(self, fast: bool, numbers: Sequence[int]) -> None:
        super().__init__()
        if max(numbers) >= gpu_count():
            raise Unavailable(f"There is no GPU {max(numbers)}; the last is {gpu_count() - 1}.")
        self._fast, self._gpus = fast, [gpu(number) for number in numbers]
        self._turns = cycle(self._gpus)

    def compile(self, graph: ir.Graph) -> Program:
        program, weights = lower_graph(graph, self._fast, OnGpu)
        for device in set(self._gpus):
            with device.using():
                memory = device.allocate(weights.size)
                weights.memory[device.number] = device.upload(weights, memory)
            device.compile(weights.sources)
        weights.uploaded()
        # Values of its own, since the graph's would keep the model's copy of the weights.
        given, outputs = ([ir.Value() for _ in values] for values in (graph.inputs, graph.outputs))
        return Program(given, outputs, [_Whole(program, given, outputs)])

    def workspace(self, config: WorkerConfig) -> Workspace:
        return Workspace(next(self._turns), config)

    def accept(self, name: str, value: Any) -> Array:
        if isinstance(value, Tensor):
            value = value.array()
        return value if type(value) is cupy.ndarray else super().accept(name, value)

    def empty(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
        with self._gpus[0].using():
            return host_array(shape, np.dtype(dtype))

    def spare_tokens(self, tokens: int) -> int:
        """At most an eighth more. A new shape takes longer to plan than most batches to run."""
        return -tokens % max(8, 1 << max(tokens.bit_length() - 4, 0))

    @contextmanager
    def keeping_outputs(self, workspace: Workspace) -> Iterator[None]:
        workspace.keeps_outputs = True
        try:
            yield
        finally:
            workspace.keeps_outputs = False


class _Whole(Step):
    """A model's program, on its worker's stream."""

    def __init__(self, program: Program, given: list[ir.Value], outputs: list[ir.Value]) -> None:
        self.inputs, self.outputs, self._program = given, outputs, program

    def run(self, arrays: list[Any], workspace: Workspace) -> Sequence[Array]:
        return _run(self._program.run, arrays, workspace)

    def for_one_form(self) -> Run:
        return partial(_run, self._program.for_one_form())


def _run(run: Run, arrays: list[Any], workspace: Workspace) -> Sequence[Array]:
    with workspace.running(arrays):
        return [*map(workspace.hand_over, run(arrays, workspace))]
