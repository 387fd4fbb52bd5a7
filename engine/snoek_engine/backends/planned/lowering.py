"""A table of operators that have kernels."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import onnx_ir as ir

from snoek_engine.backends.planned.views import View


@dataclass(frozen=True)
class Lowered:
    """`plan(tape, *tensors, *sizes)` checks the shapes, records calls and returns the outputs.

    Tensors come as views, and sizes as arrays.
    It raises ValueError for shapes that are wrong or that it does not cover.
    """

    plan: Callable[..., View | Sequence[View]]
    tensors: Sequence[ir.Value | None]
    sizes: Sequence[ir.Value | None] = ()
    takes_empty: bool = False


Lowering = Callable[[ir.Node, Any], Lowered | None]  # given the backend's store of weights


class Lowerings:
    def __init__(self, shared: "Lowerings | None" = None) -> None:
        self._table: dict[str, tuple[Lowering, bool]] = dict(shared._table) if shared else {}

    def lowers(self, *op_types: str, any_type: bool = False) -> Callable[[Lowering], Lowering]:
        """Offer these operators' nodes to a function: those all in float32, or of any number."""

        def register(lowering: Lowering) -> Lowering:
            self._table.update(dict.fromkeys(op_types, (lowering, any_type)))
            return lowering

        return register

    def modules(self, graph: ir.Graph) -> set[str]:
        """Where the functions that are offered this graph's nodes were written."""
        offered = {node.op_type for node in graph.all_nodes()} & self._table.keys()
        return {self._table[op_type][0].__module__ for op_type in offered}

    def lower(self, node: ir.Node, weights: Any) -> Lowered | None:
        if node.op_type not in self._table:
            return None
        lowering, any_type = self._table[node.op_type]
        # Kernels read raw memory, so types are checked here even though loading has checked them.
        kinds = {value.dtype for value in node.outputs}
        if any_type:
            return None if kinds & {None, ir.DataType.STRING} else lowering(node, weights)
        lowered = lowering(node, weights) if kinds == {ir.DataType.FLOAT} else None
        kinds |= {v.dtype for v in (lowered.tensors if lowered else ()) if v is not None}
        return lowered if kinds == {ir.DataType.FLOAT} else None
