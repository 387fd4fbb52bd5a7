"""Operators that have a kernel, but that no tape can hold."""

from collections.abc import Callable

import onnx_ir as ir

from snoek_engine.backends.cpu.counting import counting
from snoek_engine.backends.cpu.suppression import Suppression
from snoek_engine.program import HostStep, Step

_STEPS: dict[str, Callable[[HostStep, ir.Node], Step]] = {
    "CountWords": counting,
    "NonMaxSuppression": Suppression,
}


def natively(step: HostStep) -> Step:
    node = step.outputs[0].producer()
    assert node is not None
    return _STEPS[node.op_type](step, node) if node.op_type in _STEPS else step
