"""A model's layers repeat their arithmetic on sizes, so a plan works each case out once."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any, TypeVar

import onnx_ir as ir

from snoek_engine.operators import Array, attributes

Result = TypeVar("Result")


def kind_of(node: ir.Node) -> str:
    """Equal for nodes that give the same from the same. For attributes that are not tensors."""
    return repr((node.op_type, node.version, len(node.outputs), attributes(node)))


class Recall:
    def __init__(self) -> None:
        self._results: dict[Hashable, Any] = {}

    def __call__(
        self, case: Hashable, sizes: Sequence[Array | None], work_out: Callable[[], Result]
    ) -> Result:
        key = case, *[None if x is None else (x.shape, x.dtype, x.tobytes()) for x in sizes]
        result: Result | None = self._results.get(key)
        if result is None:
            result = self._results[key] = work_out()
        return result
