"""Layers and segments repeat their arithmetic on sizes, so each case is worked out once."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any, TypeVar

import onnx_ir as ir

from snoek_engine.operators import Array, attributes

Result = TypeVar("Result")

MOST_KEPT = 4096
_results: dict[Hashable, Any] = {}


def kind_of(node: ir.Node) -> str:
    """Equal for nodes that give the same from the same. For attributes that are not tensors."""
    return repr((node.op_type, node.version, len(node.outputs), attributes(node)))


def recall(case: Hashable, sizes: Sequence[Array | None], work_out: Callable[[], Result]) -> Result:
    key = case, *[None if x is None else (x.shape, x.dtype, x.tobytes()) for x in sizes]
    result: Result | None = _results.get(key)
    if result is None:
        if len(_results) >= MOST_KEPT:
            _results.clear()
        result = _results[key] = work_out()
    return result
