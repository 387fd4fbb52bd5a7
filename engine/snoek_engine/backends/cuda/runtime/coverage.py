"""Runs an operator's definition on CuPy arrays, or on the host where it has no GPU form."""

import logging
from collections.abc import Sequence
from functools import partial
from typing import Any

import cupy
import numpy as np
import onnx_ir as ir

from snoek_engine.backends.cuda.calls import Region
from snoek_engine.backends.cuda.runtime.workspace import Workspace
from snoek_engine.backends.cuda.weights import Weights
from snoek_engine.backends.planned.planning import MAX_SIZES
from snoek_engine.backends.planned.views import View
from snoek_engine.devices import on_host
from snoek_engine.operators import Array, definition
from snoek_engine.program import HostStep, Step, subgraphs

log = logging.getLogger(__name__)

TYPES = {
    ir.DataType[name]
    for name in (
        *("BOOL", "FLOAT16", "FLOAT", "DOUBLE"),
        *("INT8", "INT16", "INT32", "INT64", "UINT8", "UINT16", "UINT32", "UINT64"),
    )
}


class OnGpu(Step):
    def __init__(self, weights: Weights, step: HostStep) -> None:
        self.inputs, self.outputs = step.inputs, step.outputs
        self._step, self._weights, self._warned = step, weights, False
        types = {value.dtype for value in (*step.inputs, *step.outputs) if value is not None}
        node = step.outputs[0].producer()
        assert node is not None
        self._has_bodies, operator = bool(subgraphs(node)), definition(node)
        self._portable = operator is not None and not operator.host and types <= TYPES
        # A step that stands in for a kernel comes after the upload, and sends its own constants.
        stores = self._portable and not self._has_bodies and not weights.memory
        self._stored = [
            weights.shared(value) if stores and value and value.const_value is not None else None
            for value in step.inputs
        ]

    def run(self, arrays: list[Any], workspace: Workspace) -> Sequence[Array]:
        results: Sequence[Array]
        if self._has_bodies:
            results = self._step.run(arrays, workspace)
        elif self._portable and not all(map(_is_sizes, arrays)):
            results = self._run_on_gpu(arrays, workspace)
        else:
            results = self._step.run([*map(on_host, arrays)], workspace)
        # A definition may give a view of its operand.
        pairs = zip(self.outputs, results, strict=True)
        return [array.copy() if value.is_graph_output() else array for value, array in pairs]

    def _run_on_gpu(self, arrays: list[Any], workspace: Workspace) -> Sequence[Array]:
        memory = self._weights.memory[workspace.gpu.number]
        operands = [
            _view(memory, stored) if stored else None if array is None else cupy.asarray(array)
            for stored, array in zip(self._stored, arrays, strict=True)
        ]
        try:
            with cupy.cuda.using_allocator(partial(_allocate, workspace.limit)):
                return self._step.run(operands, workspace)
        except Exception as error:
            if isinstance(error.__cause__, cupy.cuda.memory.OutOfMemoryError):
                raise error.__cause__ from None
            failure = repr(error)
        # The host has the last word: it finds fault with the input, or does what CuPy cannot.
        results = self._step.run([*map(on_host, arrays)], workspace)
        if not self._warned:
            self._warned = True
            log.warning("%s ran on the host, because CuPy gave %s", self._step.label, failure)
        return results


def _is_sizes(array: Any) -> bool:
    if isinstance(array, np.ndarray):
        return array.dtype == np.int64 and array.ndim < 2 and array.size <= MAX_SIZES
    return array is None


def _view(memory: Any, stored: View) -> Any:
    start = memory.data + (stored.address - Region.WEIGHTS.base)
    return cupy.ndarray(stored.shape, stored.dtype, start)


def _allocate(limit: int, size: int) -> Any:
    if size > limit:
        raise MemoryError(f"A result needs over {size:,} bytes; the limit is {limit:,}")
    return cupy.get_default_memory_pool().malloc(size)
