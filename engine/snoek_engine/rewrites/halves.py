"""Computes 16-bit floats in float32, for which there are kernels.

A result is rounded to 16 bits only for a reader that is not widened, such as an output.
"""

import onnx_ir as ir

from snoek_engine.loading.pruning import remove_unused
from snoek_engine.program import constant
from snoek_engine.rewrites.editing import ACTIVATIONS, insert, new_constant

FLOAT, HALVES = ir.DataType.FLOAT, (ir.DataType.FLOAT16, ir.DataType.BFLOAT16)
COMPUTING = {
    *ACTIVATIONS,
    *("Add", "Div", "Max", "Min", "Mul", "Pow", "Sub", "Sum", "Softmax", "LSTM"),
    *("Conv", "ConvTranspose", "Gemm", "MatMul", "BatchNormalization", "LayerNormalization"),
    *("AveragePool", "GlobalAveragePool", "GlobalMaxPool", "MaxPool"),
    *("ReduceMax", "ReduceMean", "ReduceSum"),
}
# These are widened only to follow an operand that already is.
FOLLOWING = {
    *("Concat", "Expand", "Flatten", "Gather", "Identity", "Reshape", "Resize", "Slice", "Split"),
    *("Squeeze", "Transpose", "Unsqueeze", "IsNaN", "Shape", "Where"),
}


def widen_halves(graph: ir.Graph) -> None:
    widened: dict[ir.Value, ir.Value] = {}  # from each rounded value to its source
    weights: dict[ir.Value, ir.Value] = {}

    def wide(x: ir.Value, reader: ir.Node) -> ir.Value:
        if x in widened:
            return widened[x]
        if (array := constant(x)) is not None:
            return weights.get(x) or weights.setdefault(x, new_constant(array))
        result = insert(reader, "Cast", [x], to=int(FLOAT))
        result.shape = x.shape
        return result

    for node in list(graph.all_nodes()):
        halves = {i: x for i, x in enumerate(node.inputs) if x is not None and x.dtype in HALVES}
        follows = node.op_type in FOLLOWING and any(x in widened for x in halves.values())
        if halves and (node.op_type in COMPUTING or follows):
            for position, x in halves.items():
                node.replace_input_with(position, wide(x, node))
            widened |= {_rounded(node, y): y for y in node.outputs if y.dtype in HALVES}
    remove_unused(graph)


def _rounded(node: ir.Node, y: ir.Value) -> ir.Value:
    """Make an output float32, and give its readers a 16-bit copy."""
    assert y.dtype is not None
    copy = ir.Value(name=f"{y.name}/rounded", type=ir.TensorType(y.dtype), shape=y.shape)
    if y.is_graph_output():
        copy.name, y.name = y.name, f"{y.name}/wide"
    y.replace_all_uses_with(copy, replace_graph_outputs=True)
    node.append(ir.node("Cast", [y], {"to": int(y.dtype)}, outputs=[copy], name=node.name))
    y.type = ir.TensorType(FLOAT)
    return copy
