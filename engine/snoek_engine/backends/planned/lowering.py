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
Unrolling = Callable[[ir.Node, Any], Lowered | None]  # given the planner of the node's body


class Lowerings:
    def __init__(self, shared: "Lowerings | None" = None) -> None:
        self._table: dict[str, list[tuple[Lowering, bool]]] = dict(shared._table) if shared else {}
        self.unrollings: dict[str, Unrolling] = {}

    def lowers(self, *op_types: str, any_type: bool = False) -> Callable[[Lowering], Lowering]:
        """Offer these operators' nodes to a function: those all in float32, or of any number.

        A node that it declines is offered to the function that was registered before it.
        """

        def register(lowering: Lowering) -> Lowering:
            for op_type in op_types:
                self._table[op_type] = [(lowering, any_type), *self._table.get(op_type, ())]
            return lowering

        return register

    def unrolls(self, op_type: str) -> Callable[[Unrolling], Unrolling]:
        """Offer a function the loops whose body is one segment."""
        return lambda unrolling: self.unrollings.setdefault(op_type, unrolling)

    def modules(self, graph: ir.Graph) -> set[str]:
        """Where the functions that are offered this graph's nodes were written."""
        op_types = {node.op_type for node in graph.all_nodes()}
        offered = [f for op_type in op_types for f, _ in self._table.get(op_type, ())]
        offered += [self.unrollings[op_type] for op_type in op_types & self.unrollings.keys()]
        return {function.__module__ for function in offered}

    def lower(self, node: ir.Node, weights: Any) -> Lowered | None:
        offers = (_offer(node, weights, *entry) for entry in self._table.get(node.op_type, ()))
        return next(filter(None, offers), None)


def _offer(node: ir.Node, weights: Any, lowering: Lowering, any_type: bool) -> Lowered | None:
    # Kernels read raw memory, so types are checked here even though loading has checked them.
    kinds = {value.dtype for value in node.outputs}
    if any_type:
        return None if kinds & {None, ir.DataType.STRING} else lowering(node, weights)
    lowered = lowering(node, weights) if kinds == {ir.DataType.FLOAT} else None
    kinds |= {v.dtype for v in (lowered.tensors if lowered else ()) if v is not None}
    return lowered if kinds == {ir.DataType.FLOAT} else None
