"""The backends, and how to choose one."""

import logging
import threading
from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import cache
from types import SimpleNamespace
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import onnx_ir as ir

from snoek_engine.config import BackendType, WorkerConfig
from snoek_engine.devices import DeviceType, load_cupy
from snoek_engine.model import Model
from snoek_engine.operators import Array
from snoek_engine.program import Program, interpret
from snoek_engine.tensor import as_array

log = logging.getLogger(__name__)


def best_backend_for(device: DeviceType | str) -> BackendType:
    return BackendType.CUDA if DeviceType(device) is DeviceType.GPU else BackendType.CPU


def is_type(backend: BackendType | str, device: DeviceType | str) -> bool:
    """Whether the backend computes on that device."""
    return (BackendType(backend) is BackendType.CUDA) == (DeviceType(device) is DeviceType.GPU)


def choose_backend(
    backend: BackendType | str | None, device: DeviceType | str | None
) -> BackendType:
    """The named backend, or the best one for the device, or the best one for the CPU."""
    kind = best_backend_for(device or DeviceType.CPU) if backend is None else BackendType(backend)
    if device is not None and not is_type(kind, device):
        raise ValueError(f"Backend '{kind}' does not run on device '{device}'.")
    return kind


class Backend(ABC):
    array_types: tuple[type, ...] = (np.ndarray,)  # what its programs take as they are
    picks_tokens = False  # whether its PackedAttention takes lists of queries and of keys

    def __init__(self) -> None:
        self._programs: WeakKeyDictionary[Model, Program] = WeakKeyDictionary()
        self._lock = threading.Lock()

    def program(self, model: Model) -> Program:
        """The model's program. It is made once, so that its workers share weights and plans."""
        with self._lock:
            if model not in self._programs:
                self._programs[model] = self._program_of(model)
            return self._programs[model]

    def _program_of(self, model: Model) -> Program:
        return self.compile(model.graph)

    def accept(self, name: str, value: Any) -> Array:
        """An input, as one of `array_types`."""
        return as_array(name, value)

    def empty(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
        """Host memory to assemble a batch in."""
        return np.empty(shape, dtype)

    def spare_tokens(self, tokens: int) -> int:
        """How many to add to a packed batch, so that its shapes repeat."""
        return 0

    def keeping_outputs(self, workspace: Any) -> AbstractContextManager[None]:
        """Inside, runs in that workspace leave their outputs on the backend's device."""
        return nullcontext()

    def forget(self, model: Model) -> None:
        """Drop the model's program, which the workers that have it keep."""
        with self._lock:
            self._programs.pop(model, None)

    def compile_all(self, graphs: Sequence[ir.Graph]) -> list[Program]:
        return [*map(self.compile, graphs)]

    @abstractmethod
    def compile(self, graph: ir.Graph) -> Program: ...

    @abstractmethod
    def workspace(self, config: WorkerConfig) -> Any:
        """The memory of one worker."""


class ReferenceBackend(Backend):
    """Runs the graph as it was loaded, one numpy operator at a time."""

    def compile(self, graph: ir.Graph) -> Program:
        return interpret(graph)

    def workspace(self, config: WorkerConfig) -> SimpleNamespace:
        return SimpleNamespace(limit=config.memory_limit, loop_limit=config.loop_limit)


_starting = threading.Lock()


def backend_of(kind: BackendType, config: WorkerConfig | None = None) -> Backend:
    """The process's one backend of this kind, for each precision and set of GPUs."""
    with _starting:
        config = config or WorkerConfig()
        fast = precision_on(kind, config.precision) == "fast"
        if kind is BackendType.CPU and config.precision == "fast" and not fast:
            _say_exact()
        return _start(kind, fast, (kind is BackendType.CUDA and config.gpus) or (0,))


def precision_on(kind: BackendType | str, wanted: str) -> str:
    """What a backend computes in. Where `fast` would gain nothing, it is `exact`."""
    if wanted == "exact" or kind == BackendType.CUDA:
        return wanted
    from snoek_engine.backends.cpu.target import SHORTS_GAIN

    return wanted if kind == BackendType.CPU and SHORTS_GAIN else "exact"


@cache
def _say_exact() -> None:
    log.warning("Precision 'fast' would gain nothing on this CPU, so it runs 'exact'.")


@cache
def _start(kind: BackendType, fast: bool, gpus: tuple[int, ...]) -> Backend:
    if kind is BackendType.REFERENCE:
        return ReferenceBackend()
    if kind is BackendType.CPU:
        from snoek_engine.backends.cpu.backend import CpuBackend

        return CpuBackend(fast)
    load_cupy()
    from snoek_engine.backends.cuda.runtime.backend import CudaBackend

    return CudaBackend(fast, gpus)
