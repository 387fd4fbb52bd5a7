"""Chooses calls for nodes. What depends on shapes waits until a segment is planned."""

from collections.abc import Callable
from functools import partial

import onnx_ir as ir

from snoek_engine.backends.cuda.chains import fuse_chains
from snoek_engine.backends.cuda.lowering import (  # noqa: F401 (they register themselves)
    attention,
    convolution,
    elementwise,
    products,
    rows,
)
from snoek_engine.backends.cuda.lowering.registry import LOWERINGS
from snoek_engine.backends.cuda.tape import COPIES, CudaPlanner
from snoek_engine.backends.cuda.weights import Weights
from snoek_engine.backends.planned.staging import Staging
from snoek_engine.program import HostStep, Program, Step
from snoek_engine.rewrites.fusion import fuse
from snoek_engine.rewrites.siblings import merge_siblings


def lower_graph(
    graph: ir.Graph, fast: bool, by_definition: Callable[[Weights, HostStep], Step]
) -> tuple[Program, Weights]:
    """The graph's program, and what has to be on a GPU before it can run there."""
    graph = fuse(graph)
    merge_siblings(graph)
    fuse_chains(graph)
    weights = Weights(graph, fast)
    weights.sources.update(COPIES.values())
    staging = Staging(LOWERINGS, weights, CudaPlanner, partial(by_definition, weights))
    return staging.program(graph), weights
