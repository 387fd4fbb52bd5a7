"""Joins dense layers that read the same value, such as a query, key and value, into one."""

from collections import defaultdict

import numpy as np
import onnx_ir as ir

from snoek_engine.loading.pruning import remove
from snoek_engine.operators import FUSED, attributes
from snoek_engine.rewrites.editing import hand_over, inputs, insert, new_constant, new_integers


def merge_siblings(graph: ir.Graph) -> None:
    families: defaultdict[object, list[ir.Node]] = defaultdict(list)
    for node in graph.all_nodes():
        if node.op_type == "Dense" and not node.inputs[3] and not attributes(node)["activation"]:
            x, w, b, _ = inputs(node)
            families[node.graph, x, w.const_value.shape[0], b is None].append(node)
    for layers in families.values():
        if len(layers) > 1:
            _merge(layers)


def _merge(layers: list[ir.Node]) -> None:
    first = layers[0]
    weights = [inputs(layer)[1].const_value.numpy() for layer in layers]
    biases = [b.const_value.numpy() for layer in layers if (b := inputs(layer)[2])]
    bias = first.inputs[2] and new_constant(np.concatenate(biases))
    operands = [first.inputs[0], new_constant(np.concatenate(weights, 1)), bias, None]
    sizes = new_integers([matrix.shape[1] for matrix in weights])
    joined = insert(first, "Dense", operands, FUSED)
    split = ir.node("Split", [joined, sizes], {"axis": -1}, num_outputs=len(layers))
    first.prepend(split)
    for layer, part in zip(layers, split.outputs, strict=True):
        hand_over(layer.outputs[0], part)
        remove(layer)
