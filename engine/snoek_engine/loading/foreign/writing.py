"""Writes the nodes that stand for a foreign one: `w.Add(x, 1.0)` is a new Add, and its output."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import onnx_ir as ir

from snoek_engine.loading.normalizing import Names, add_constant
from snoek_engine.loading.pruning import is_used, remove
from snoek_engine.loading.shapes import infer_shapes
from snoek_engine.loading.sizes import follow_sizes
from snoek_engine.loading.support import node_problems
from snoek_engine.loading.symbols import Symbols
from snoek_engine.operators import FUSED, Array
from snoek_engine.program import constant

OPSET = 23  # of the nodes that are written, whatever the file's own


class Writer:
    """Each new value has its data type at once, and its shape where that can be derived."""

    def __init__(self, main: ir.Graph, node: ir.Node, names: Names, symbols: Symbols) -> None:
        self._main, self._node, self._names, self._symbols = main, node, names, symbols
        self._written: list[ir.Node] = []

    def __getattr__(self, op_type: str) -> Callable[..., ir.Value]:
        return partial(self.write, op_type)

    def write(self, op_type: str, /, *operands: Any, **given: Any) -> ir.Value:
        return self.several(op_type, 1, *operands, **given)[0]

    def several(
        self, op_type: str, outputs: int, /, *operands: Any, **given: Any
    ) -> Sequence[ir.Value]:
        """An operand may be an array, integers, or a float that takes the first operand's type."""
        values = [self._value(operand, operands[0]) for operand in operands]
        while values[-1] is None:
            values.pop()
        given = {name: value for name, value in given.items() if value is not None}
        node = self._place(ir.node(op_type, values, given, num_outputs=outputs, version=OPSET))
        if problems := node_problems(node):
            raise ValueError(f"{problems[0]}, in its {op_type}")
        infer_shapes(self._symbols, node)
        follow_sizes(self._symbols, node)
        return node.outputs

    def fused(
        self, op_type: str, operands: list[ir.Value], result: ir.DataType, **given: Any
    ) -> ir.Value:
        """One of the engine's own operators, whose attributes are any Python objects."""
        held = [ir.Attr(name, ir.AttributeType.UNDEFINED, value) for name, value in given.items()]
        node = self._place(ir.Node(FUSED, op_type, operands, held))
        node.outputs[0].dtype, node.meta["problems"] = result, []
        infer_shapes(self._symbols, node)
        return node.outputs[0]

    def constant(self, values: Any, like: ir.Value | None = None) -> ir.Value:
        with np.errstate(over="ignore"):
            array = np.asarray(values, None if like is None else dtype_of(like).numpy())
        array = array.astype(object) if array.dtype.kind == "U" else array
        return add_constant(self._main, array, self._names.unique(self._node.op_type))

    def cast(self, x: ir.Value, dtype: ir.DataType) -> ir.Value:
        return x if x.dtype == dtype else self.Cast(x, to=int(dtype))

    def plus(self, x: ir.Value, other: ir.Value | None) -> ir.Value:
        return x if other is None else self.Add(x, other)

    def size(self, x: ir.Value, axis: int) -> ir.Value:
        return self.Gather(self.Shape(x), axis)

    def wants(self, output: int) -> bool:
        return any(map(is_used, self._node.outputs[output : output + 1]))

    def makes_only_outputs(self) -> bool:
        values = list(self._node.outputs)
        while values:
            for reader in values.pop().consumers():
                if reader.op_type != "Identity" or reader.graph is not self._main:
                    return False
                values += reader.outputs
        return True

    def undo(self) -> None:
        for node in reversed(self._written):
            remove(node)

    def _value(self, operand: Any, first: Any) -> ir.Value | None:
        if operand is None or isinstance(operand, ir.Value):
            return operand
        return self.constant(operand, first if isinstance(operand, float) else None)

    def _place(self, node: ir.Node) -> ir.Node:
        node.name = self._node.name  # so that errors name a node of the file
        for value in node.outputs:
            value.name = self._names.unique(node.op_type)
        self._node.prepend(node)
        self._written.append(node)
        return node


def dtype_of(x: ir.Value) -> ir.DataType:
    assert x.dtype is not None, "a node is translated only if its inputs have types"
    return x.dtype


def rank_of(x: ir.Value, name: str, *allowed: int) -> int:
    if x.shape is None:
        raise ValueError(f"the rank of input {name} must be known at load")
    if allowed and len(x.shape) not in allowed:
        ranks = " or ".join(map(str, allowed))
        raise ValueError(f"input {name} needs {ranks} axes, got {len(x.shape)}")
    return len(x.shape)


def fixed_size(x: ir.Value, axis: int) -> int | None:
    size = x.shape[axis] if x.shape is not None and len(x.shape) else None
    return size if isinstance(size, int) else None


def array_of(x: ir.Value, name: str) -> Array:
    if (array := constant(x)) is None:
        raise ValueError(f"input {name} must be a constant")
    return array
