"""Chains of elementwise operators, and those that fill or pad a tensor."""

import numpy as np
import onnx_ir as ir

from snoek_engine.backends.cuda.calls import Source
from snoek_engine.backends.cuda.expressions import macros
from snoek_engine.backends.cuda.lowering.registry import lowers
from snoek_engine.backends.cuda.tape import Tape
from snoek_engine.backends.cuda.weights import Weights
from snoek_engine.backends.planned.lowering import Lowered
from snoek_engine.backends.planned.views import View
from snoek_engine.operators import Array, attributes
from snoek_engine.operators.arguments import integers
from snoek_engine.program import HostStep, constant
from snoek_engine.rewrites.editing import inputs


def on_floats(weights: Weights, body: str, operands: int) -> Source:
    return weights.source("elementwise", **macros(body, ["float"] * operands, "float"))


@lowers("Chain", any_type=True)
def chain(node: ir.Node, weights: Weights) -> Lowered:
    given, kind = attributes(node)["macros"], node.outputs[0].dtype
    source = weights.source("elementwise", **given)
    assert kind is not None

    def plan(tape: Tape, *operands: View) -> View:
        shape = np.broadcast_shapes(*(x.shape for x in operands))
        order = max(operands, key=lambda x: x.size).broadcast(shape).order
        return tape.map(source, tape.new(shape, order, kind.numpy()), *operands)

    return Lowered(plan, node.inputs[: given["OPERANDS"]])


@lowers("ConstantOfShape", any_type=True)
def constant_of_shape(node: ir.Node, weights: Weights) -> Lowered:
    value = weights.store(HostStep(node).evaluate([np.zeros(0, np.int64)])[0])

    def plan(tape: Tape, sizes: Array) -> View:
        if sizes.ndim != 1 or min(shape := tuple(integers(sizes)), default=0) < 0:
            raise ValueError("these are not sizes")
        return tape.copy(value, tape.new(shape, dtype=value.dtype))

    return Lowered(plan, [], node.inputs)


@lowers("Range", any_type=True)
def counting(node: ir.Node, weights: Weights) -> Lowered:
    step = HostStep(node)
    return Lowered(lambda tape, *ends: tape.constant(step.run([*ends], tape)[0]), [], node.inputs)


@lowers("Pad")
def pad(node: ir.Node, weights: Weights) -> Lowered | None:
    x, widths, fill, axes = inputs(node, 4)
    value = np.zeros(1, np.float32) if fill is None else constant(fill)
    plain = attributes(node)["mode"] == "constant" and widths and not axes
    if not plain or value is None or value.size != 1:
        return None
    filling = weights.store(value.reshape(()))

    def plan(tape: Tape, x: View, sizes: Array) -> View:
        pads = integers(sizes)
        ends = list(zip(x.shape, pads[: x.ndim], pads[x.ndim :], strict=True))
        if any(min(before, 0) + min(after, 0) + size < 0 for size, before, after in ends):
            raise ValueError("more is cut off than there is")
        inner = out = tape.copy(filling, tape.new(tuple(map(sum, ends)), x.order))
        for axis, (size, before, after) in enumerate(ends):
            kept = size + min(before, 0) + min(after, 0)
            x, inner = x.part(axis, max(-before, 0), kept), inner.part(axis, max(before, 0), kept)
        tape.copy(x, inner)
        return out

    return Lowered(plan, [x], [widths])
