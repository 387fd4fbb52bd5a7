"""Carries bytes as float32 levels, for a backend that has no integer kernels.

Each result is still offered as integers, by nodes that are dropped if nothing reads them.
"""

from typing import NamedTuple

import onnx_ir as ir

from snoek_engine.loading.pruning import remove_unused
from snoek_engine.operators import attributes
from snoek_engine.program import constant
from snoek_engine.rewrites.editing import hand_over, inputs, insert, new_constant
from snoek_engine.rewrites.quantized import FLOAT, LIMITS, recognize_quantized, shaped

MOVES = "Flatten", "Reshape", "Squeeze", "Transpose", "Unsqueeze"


class Carried(NamedTuple):
    levels: ir.Value
    zero: ir.Value


def carry_as_levels(graph: ir.Graph) -> None:
    recognize_quantized(graph)
    carrier = _Carrier()
    rules = {
        "Decode": carrier.decode,
        "Encode": carrier.encode,
        "IntegerLayer": carrier.multiply,
        **dict.fromkeys(MOVES, carrier.move),
    }
    for node in list(graph.all_nodes()):
        if node.op_type in rules and (result := rules[node.op_type](node)):
            hand_over(node.outputs[0], result)
    remove_unused(graph)


class _Carrier:
    def __init__(self) -> None:
        self._carried: dict[ir.Value, Carried] = {}

    def encode(self, node: ir.Node) -> ir.Value:
        low, high = LIMITS[attributes(node)["to"]]
        levels = shaped(node, "Levels", *node.inputs, low=low, high=high)
        return self._offer(node, Carried(levels, inputs(node)[2]))

    def decode(self, node: ir.Node) -> ir.Value:
        x, scale, zero = inputs(node)
        return shaped(node, "Mul", self._levels(node, x, zero), scale)

    def move(self, node: ir.Node) -> ir.Value | None:
        x, *rest = inputs(node)
        if (carried := self._carried.get(x)) is None:
            return None
        moved = shaped(node, node.op_type, carried.levels, *rest)
        made = moved.producer()
        assert made is not None
        made.version = node.version
        made.attributes.update(node.attributes)
        return self._offer(node, carried._replace(levels=moved))

    def multiply(self, node: ir.Node) -> ir.Value:
        x, w, b, _, zero, scales, factor = inputs(node)
        weights = w.const_value.numpy()
        operands = self._levels(node, x, zero), new_constant(weights)
        geometry = {name: given.value for name, given in node.attributes.items()}
        y = shaped(node, "Conv" if weights.ndim > 2 else "MatMul", *operands, **geometry)
        y = shaped(node, "Mul", y, factor) if factor else y
        for op_type, value, neutral in (("Mul", scales, 1), ("Add", b, 0)):
            vector = value.const_value.numpy().reshape(-1, *[1] * (weights.ndim - 2))
            if (vector != neutral).any():
                y = shaped(node, op_type, y, new_constant(vector))
        return y

    def _levels(self, node: ir.Node, x: ir.Value, zero: ir.Value) -> ir.Value:
        if (carried := self._carried.get(x)) and _same(carried.zero, zero):
            return carried.levels
        found = insert(node, "Sub", [insert(node, "Cast", [x], to=int(FLOAT)), zero])
        found.shape = x.shape
        return found

    def _offer(self, node: ir.Node, carried: Carried) -> ir.Value:
        dtype = node.outputs[0].dtype
        assert dtype is not None
        integers = shaped(node, "Cast", shaped(node, "Add", *carried), to=int(dtype))
        self._carried[integers] = carried
        return integers


def _same(a: ir.Value, b: ir.Value) -> bool:
    first, second = constant(a), constant(b)
    return a is b or (first is not None and second is not None and bool(first == second))
