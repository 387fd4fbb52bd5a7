"""NonMaxSuppression in a kernel. The data decides its size, so it is a step between segments."""

import math
import struct
from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from snoek_engine.backends.cpu.calls import Status
from snoek_engine.backends.cpu.calls.suppression import KEPT_VALUES, Suppress
from snoek_engine.backends.cpu.library import library
from snoek_engine.operators import Array, attributes
from snoek_engine.program import HostStep, Step

_ARGUMENTS = struct.Struct("8q2d")


class Suppression(Step):
    """Anything unusual is left to the definition, which gives the result or the error."""

    def __init__(self, step: HostStep, node: ir.Node) -> None:
        self.inputs, self.outputs, self._step = step.inputs, step.outputs, step
        self._centred = attributes(node)["center_point_box"]
        self._kernel = library().kernel(Suppress)

    def run(self, arrays: list[Any], workspace: Any) -> Sequence[Array]:
        rows = self._rows(workspace.limit, *arrays)
        return self._step.run(arrays, workspace) if rows is None else [rows]

    def _rows(self, limit: int, boxes: Array, scores: Array, *given: Array | None) -> Array | None:
        if scores.ndim != 3 or any(x is not None and x.size != 1 for x in given):
            return None
        (images, classes, length), padded = scores.shape, (*given, None, None, None)
        most, overlap, least = (
            default if x is None else x.item()
            for x, default in zip(padded, (0, 0.0, -math.inf), strict=False)
        )
        most = max(0, min(most, length))
        size = 3 * images * classes * most + 1
        usual = boxes.shape == (images, length, 4) and boxes.dtype == scores.dtype == np.float32
        if not (
            usual and 0 <= overlap <= 1 and 0 < length < 2**31 and 8 * size + 28 * length < limit
        ):
            return None
        target, scratch = np.empty(size, np.int64), np.empty((2 + KEPT_VALUES) * length, np.float32)
        operands = np.ascontiguousarray(boxes), np.ascontiguousarray(scores), target
        numbers = images, classes, length, most, self._centred, overlap, least
        call = _ARGUMENTS.pack(*(array.ctypes.data for array in operands), *numbers)
        if self._kernel(call, 0, 0, scratch.ctypes.data) != Status.OK:
            return None
        return target[1 : 1 + 3 * target[0]].reshape(-1, 3).copy()
