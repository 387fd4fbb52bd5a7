"""Carries 8-bit tensors as float32 levels, so that quantised models run on the float kernels.

Levels and their products are exact in float32, and their sums round only beyond 2^24. Each result
is still offered as integers, by nodes that are dropped if nothing reads them.
"""

from typing import NamedTuple

import numpy as np
import onnx_ir as ir

from snoek_engine.loading.pruning import remove, remove_unused
from snoek_engine.operators import FUSED, Array, attributes
from snoek_engine.program import constant
from snoek_engine.rewrites.editing import inputs, insert, new_constant

FLOAT = ir.DataType.FLOAT
LIMITS = {ir.DataType.UINT8: (0, 255), ir.DataType.INT8: (-128, 127)}
MOVES = "Flatten", "Reshape", "Squeeze", "Transpose", "Unsqueeze", "MaxPool"


class Carried(NamedTuple):
    levels: ir.Value
    zero_point: ir.Value | None  # as the graph names it
    zero: ir.Value  # the same, as a float scalar


def carry_as_levels(graph: ir.Graph) -> None:
    carrier = _Carrier()
    rules = {
        "DequantizeLinear": carrier.dequantize,
        "DynamicQuantizeLinear": carrier.quantize_dynamically,
        "MatMulInteger": carrier.multiply,
        "QLinearConv": carrier.convolve,
        "QLinearMatMul": carrier.multiply_and_round,
        "QuantizeLinear": carrier.quantize,
        **dict.fromkeys(MOVES, carrier.move),
    }
    for node in list(graph.all_nodes()):
        if node.op_type in rules and node.graph is not None:
            rules[node.op_type](node)
    remove_unused(graph)


def _number(value: ir.Value | None) -> float | None:
    """A constant that holds for the whole tensor. A zero point that is left out is 0."""
    if value is None:
        return 0.0
    array = constant(value)
    fits = array is not None and array.shape in ((), (1,)) and value.dtype in (FLOAT, *LIMITS)
    return float(array.item()) if array is not None and fits else None


def _per_channel(value: ir.Value | None, channels: int) -> Array | None:
    array = np.zeros(()) if value is None else constant(value)
    if array is None or array.shape not in ((), (1,), (channels,)):
        return None
    return np.broadcast_to(array.astype(np.float32), channels)


def _replace(old: ir.Value, new: ir.Value, *, named: bool = True) -> None:
    new.name, new.shape = old.name if named else new.name, old.shape
    old.replace_all_uses_with(new, replace_graph_outputs=True)


def _cast(node: ir.Node, x: ir.Value, dtype: ir.DataType | None) -> ir.Value:
    assert dtype is not None
    result = insert(node, "Cast", [x], to=int(dtype))
    result.dtype, result.shape = dtype, x.shape
    return result


def _like(node: ir.Node, op_type: str, *operands: ir.Value | None, **given: object) -> ir.Value:
    """A new value with the shape of the node's output."""
    result = insert(node, op_type, operands, FUSED if op_type == "Levels" else "", **given)
    result.shape = node.outputs[0].shape
    return result


class _Carrier:
    def __init__(self) -> None:
        self._carried: dict[ir.Value, Carried] = {}

    def quantize(self, node: ir.Node) -> None:
        x, scale, zero_point = inputs(node, 3)
        in_float = x.dtype == scale.dtype == FLOAT and not attributes(node)["precision"]
        if in_float and self._can_round(node, scale, zero_point):
            self._round(node, x, _number(scale), zero_point)

    def quantize_dynamically(self, node: ir.Node) -> None:
        (x,), (_, old_scale, old_zero) = inputs(node), node.outputs
        scale = insert(node, "LevelRange", [x], FUSED)
        chooser = scale.producer()
        assert chooser is not None
        chooser.resize_outputs(2)
        zero = chooser.outputs[1]
        zero.dtype = FLOAT
        zero_point = _cast(node, zero, ir.DataType.UINT8)
        for old, new in ((old_scale, scale), (old_zero, zero_point)):
            # A name that outlives fusion tells a comparison that the whole node is still there.
            _replace(old, new, named=old.is_graph_output())
        found = _like(node, "Levels", x, scale, zero, low=0, high=255)
        self._offer(node, Carried(found, zero_point, zero))

    def dequantize(self, node: ir.Node) -> None:
        x, scale, zero_point = inputs(node, 3)
        if node.outputs[0].dtype != FLOAT or (step := _number(scale)) is None:
            return
        if (found := self._levels(node, x, zero_point)) is not None:
            _replace(node.outputs[0], _like(node, "Mul", found, new_constant(step)))

    def move(self, node: ir.Node) -> None:
        x, *rest = inputs(node)
        if (carried := self._carried.get(x)) is None or len(node.outputs) > 1:
            return
        moved = _like(node, node.op_type, carried.levels, *rest)
        made = moved.producer()
        assert made is not None
        made.version = node.version
        made.attributes.update(node.attributes)
        if node.op_type == "MaxPool":  # a window may lie wholly in the padding
            least = insert(node, "Sub", [new_constant(LIMITS[x.dtype][0]), carried.zero])
            moved = _like(node, "Max", moved, least)
        self._offer(node, carried._replace(levels=moved))

    def multiply(self, node: ir.Node) -> None:
        """Only where the sums are wanted as floats."""
        readers = node.outputs[0].consumers()
        if node.outputs[0].is_graph_output() or not all(
            reader.op_type == "Cast" and reader.outputs[0].dtype == FLOAT for reader in readers
        ):
            return
        if (sums := self._product(node, *inputs(node, 4))) is not None:
            for position, reader in enumerate(readers):  # each may be an output of the graph
                _replace(reader.outputs[0], _like(node, "Identity", sums) if position else sums)

    def multiply_and_round(self, node: ir.Node) -> None:
        a, a_scale, a_zero, b, b_scale, b_zero, scale, zero_point = inputs(node)
        factor = self._factor(node, a_scale, b_scale, _columns(b), scale, zero_point)
        if factor is not None and (sums := self._product(node, a, b, a_zero, b_zero)) is not None:
            self._round(node, _like(node, "Mul", sums, new_constant(factor)), 1, zero_point)

    def convolve(self, node: ir.Node) -> None:
        x, x_scale, x_zero, w, w_scale, w_zero, scale, zero_point, b = inputs(node, 9)
        if (filters := constant(w)) is None or filters.ndim < 3:
            return
        zeros, bias = _per_channel(w_zero, len(filters)), _per_channel(b, len(filters))
        factor = self._factor(node, x_scale, w_scale, len(filters), scale, zero_point)
        found = self._levels(node, x, x_zero)
        if zeros is None or bias is None or factor is None or found is None:
            return
        channels = -1, *[1] * (filters.ndim - 2)
        weights = new_constant(filters - zeros.reshape(*channels, 1))
        sums = _like(node, "Conv", found, weights, new_constant(bias), **attributes(node))
        scaled = _like(node, "Mul", sums, new_constant(factor.reshape(channels)))
        self._round(node, scaled, 1, zero_point)

    def _factor(
        self,
        node: ir.Node,
        x_scale: ir.Value,
        w_scale: ir.Value,
        channels: int,
        scale: ir.Value,
        zero_point: ir.Value,
    ) -> Array | None:
        """From sums to the result's levels. A graph's own outputs are left to exact integers."""
        step, steps = _number(x_scale), _per_channel(w_scale, channels)
        if step is None or steps is None or node.outputs[0].is_graph_output():
            return None
        if not self._can_round(node, scale, zero_point):
            return None
        return np.float32(step) * steps / np.float32(_number(scale))

    def _product(
        self, node: ir.Node, a: ir.Value, b: ir.Value, a_zero: ir.Value, b_zero: ir.Value
    ) -> ir.Value | None:
        left, right = self._levels(node, a, a_zero), None
        if (matrix := constant(b)) is None:
            right = self._levels(node, b, b_zero)
        elif b.dtype in LIMITS and (zeros := _per_channel(b_zero, _columns(b))) is not None:
            right = new_constant(matrix - zeros) if matrix.ndim > 1 else None
        return None if left is None or right is None else _like(node, "MatMul", left, right)

    def _levels(self, node: ir.Node, x: ir.Value, zero_point: ir.Value | None) -> ir.Value | None:
        carried, zero = self._carried.get(x), _number(zero_point)
        if carried and (
            carried.zero_point is zero_point
            or (zero is not None and zero == _number(carried.zero_point))
        ):
            return carried.levels
        if zero is None or x.dtype not in LIMITS:
            return None
        found = insert(node, "Sub", [_cast(node, x, FLOAT), new_constant(zero)])
        found.shape = x.shape
        return found

    def _can_round(self, node: ir.Node, scale: ir.Value, zero_point: ir.Value | None) -> bool:
        return node.outputs[0].dtype in LIMITS and None not in (_number(scale), _number(zero_point))

    def _round(
        self, node: ir.Node, x: ir.Value, step: float | None, zero_point: ir.Value | None
    ) -> None:
        scale, zero = (new_constant(number or 0) for number in (step, _number(zero_point)))
        low, high = LIMITS[node.outputs[0].dtype or FLOAT]
        found = _like(node, "Levels", x, scale, zero, low=low, high=high)
        self._offer(node, Carried(found, zero_point, zero))

    def _offer(self, node: ir.Node, carried: Carried) -> None:
        old = node.outputs[0]
        integers = _cast(node, _like(node, "Add", carried.levels, carried.zero), old.dtype)
        _replace(old, integers)
        remove(node)
        self._carried[integers] = carried


def _columns(matrix: ir.Value) -> int:
    size = matrix.shape[-1] if matrix.shape is not None and len(matrix.shape) > 1 else 1
    return size if isinstance(size, int) else 1
