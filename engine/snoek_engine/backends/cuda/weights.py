"""What a model keeps on each GPU: its constants, in one block, and its compiled kernels."""

from collections.abc import Iterator

import numpy as np
import onnx_ir as ir

from snoek_engine.backends.cuda.calls import Region, Source
from snoek_engine.backends.planned.arena import rounded_up
from snoek_engine.backends.planned.views import View, dense_strides
from snoek_engine.operators import Array

ALIGNMENT = 256  # what the libraries' fastest kernels ask for


class Block:
    """Arrays that are uploaded together, and have their addresses before that."""

    def __init__(self, region: Region) -> None:
        self.size = 0
        self._base = region.base
        self._arrays: list[tuple[int, Array]] = []

    def store(self, array: Array) -> View:
        offset, self.size = self.size, self.size + rounded_up(array.nbytes, ALIGNMENT)
        self._arrays.append((offset, array))
        return View(None, self._base + offset, array.shape, dense_strides(array.shape), array.dtype)

    def contents(self) -> Iterator[tuple[int, Array]]:
        """Each array's offset and bytes."""
        for offset, array in self._arrays:
            yield offset, np.ascontiguousarray(array).reshape(-1).view(np.uint8)


class Weights(Block):
    def __init__(self, graph: ir.Graph, fast: bool) -> None:
        super().__init__(Region.WEIGHTS)
        self.fast = fast  # whether products may round their operands to TF32
        self.results = {value for value in graph.outputs if not value.uses()}
        self.sources: set[Source] = set()
        self.memory: dict[int, Array] = {}  # by GPU, once it is there
        self._shared: dict[ir.Value, View] = {}

    def shared(self, value: ir.Value) -> View:
        """A constant of the graph, kept once however many nodes read it."""
        if value not in self._shared:
            assert value.const_value is not None
            self._shared[value] = self.store(value.const_value.numpy())
        return self._shared[value]

    def source(self, file: str, **macros: object) -> Source:
        """Kernels that are compiled at load, so that no request waits for them."""
        self.sources.add(source := Source.of(file, **macros))
        return source

    def uploaded(self) -> None:
        self._arrays.clear()
