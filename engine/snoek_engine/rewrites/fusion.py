"""The rewrites that tuned backends share, and their order."""

from collections.abc import Callable

import numpy as np
import onnx_ir as ir

from snoek_engine.rewrites import layers, neighbours, patterns
from snoek_engine.rewrites.editing import substitute
from snoek_engine.rewrites.halves import widen_halves
from snoek_engine.rewrites.loops import expose_weights
from snoek_engine.rewrites.quantized import carry_as_levels

Rule = Callable[[ir.Node], ir.Value | None]

# Patterns come first: a layer would swallow the arithmetic at their edges.
PASSES: list[list[Rule]] = [
    [patterns.gelu, patterns.swish, patterns.layer_norm, patterns.attention, patterns.indicator],
    [patterns.expand_gemm, patterns.expand_batch_norm, neighbours.scanned_distances],
    [
        layers.start_layer,
        layers.fold_affine,
        layers.fold_into_norm,
        layers.fold_residual,
        layers.fold_activation,
    ],
]


@np.errstate(all="ignore")
def fuse(graph: ir.Graph) -> ir.Graph:
    """A copy of the graph in which float32 nodes are fused. Weights are shared where unchanged."""
    graph = graph.clone()
    expose_weights(graph)
    widen_halves(graph)
    carry_as_levels(graph)
    for rules in PASSES:
        for node in list(graph.all_nodes()):
            if node.graph is None or node.outputs[0].dtype != ir.DataType.FLOAT:
                continue
            if result := next(filter(None, (rule(node) for rule in rules)), None):
                substitute(node, result)
    graph.initializers.clear()  # or it would keep the weights that were replaced
    return graph
