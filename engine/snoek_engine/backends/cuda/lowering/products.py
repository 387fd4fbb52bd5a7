"""Dense layers and products of two variable operands, through cuBLASLt."""

from collections.abc import Callable
from functools import partial

import numpy as np
import onnx_ir as ir

from snoek_engine.backends.cuda.calls import Product
from snoek_engine.backends.cuda.expressions import activation_code
from snoek_engine.backends.cuda.lowering.elementwise import on_floats
from snoek_engine.backends.cuda.lowering.registry import lowers
from snoek_engine.backends.cuda.tape import Tape
from snoek_engine.backends.cuda.weights import Weights
from snoek_engine.backends.planned import products
from snoek_engine.backends.planned.lowering import Lowered
from snoek_engine.backends.planned.movement import reshaped
from snoek_engine.backends.planned.views import Shape, View
from snoek_engine.operators import Array, attributes
from snoek_engine.rewrites.editing import inputs


def matrices(tape: Tape, x: View, shape: Shape) -> View:
    """x as [batch, rows, columns], laid out as cuBLASLt reads it."""
    x = reshaped(tape, x, shape)
    (count, rows, columns), (step, down, over) = x.shape, x.strides
    step = step if count > 1 else 0
    if (over == 1 or columns == 1) and (down >= columns or rows == 1) and step >= 0:
        return x.with_axes(shape, (step, down if rows > 1 else columns, 1))
    if down == 1 and over >= rows and step >= 0:
        return x.with_axes(shape, (step, 1, over))
    return tape.copy(x, tape.new(shape))


def stored_matrix(weights: Weights, matrix: Array) -> View:
    """A right operand. Tensor cores are fastest along the depth, and plain ones across it."""
    if weights.fast and len(matrix) > 1:
        return weights.store(matrix.T[None]).transpose((0, 2, 1))
    return weights.store(matrix[None])


class Finisher:
    """What follows a layer's sums: its bias, residual and activation."""

    def __init__(self, node: ir.Node, weights: Weights) -> None:
        _, _, bias, residual = inputs(node)
        activation = attributes(node)["activation"]
        self.bias, self.code = bias and weights.shared(bias), activation_code(activation)
        self.relu = activation is not None and activation.op_type == "Relu"
        finish = f"return {self.code};"
        self._alone = activation and on_floats(weights, f"const float x = v0; {finish}", 1)
        self._added = residual and on_floats(weights, f"const float x = v0 + v1; {finish}", 2)

    def __call__(
        self,
        tape: Tape,
        out: View,
        order: Shape | None,
        residual: View | None,
        compute: Callable[[View | None, bool], None],
    ) -> View:
        """`compute(residual, relu)` writes `out` with its bias, and with those two."""
        if residual is not None and residual.shape != out.shape:
            compute(None, False)
            return self.after(tape, out, residual)
        compute(residual and tape.dense(residual, order), self.relu)
        return out if self.relu else self.after(tape, out, None)

    def after(self, tape: Tape, y: View, residual: View | None) -> View:
        """Add the residual and apply the activation, in place if the shape stays."""
        if residual is None:
            return tape.map(self._alone, y, y) if self._alone else y
        shape = np.broadcast_shapes(y.shape, residual.shape)
        return tape.map(self._added, y if shape == y.shape else tape.new(shape), y, residual)


@lowers("Dense")
def dense(node: ir.Node, weights: Weights) -> Lowered:
    matrix = stored_matrix(weights, inputs(node)[1].const_value.numpy())
    (_, depth, columns), finish = matrix.shape, Finisher(node, weights)

    def plan(tape: Tape, x: View, residual: View | None) -> View:
        if x.shape[-1:] != (depth,):
            raise ValueError("the depths differ")
        rows, out = x.size // depth, tape.new((*x.shape[:-1], columns))
        a, y = matrices(tape, x, (1, rows, depth)), reshaped(tape, out, (1, rows, columns))

        def compute(added: View | None, relu: bool) -> None:
            tape.calls.append(Product(a, matrix, y, finish.bias, added, relu))

        return finish(tape, out, None, residual, compute)

    return Lowered(plan, [node.inputs[0], node.inputs[3]])


def add_product(tape: Tape, a: View, b: View, out: View) -> None:
    """`out` is dense."""
    batch, count = out.shape[:-2], out.size // (out.shape[-2] * out.shape[-1])
    wide = (x.broadcast(batch + x.shape[-2:]) for x in (a, b, out))
    left, right, result = (matrices(tape, x, (count, *x.shape[-2:])) for x in wide)
    tape.calls.append(Product(left, right, result))


@lowers("MatMul")
def matmul(node: ir.Node, weights: Weights) -> Lowered:
    return Lowered(partial(products.matmul, add_product), node.inputs)
