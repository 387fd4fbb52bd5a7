"""Rewrites that spare a CPU work. They follow fusion."""

import numpy as np
import onnx_ir as ir

from snoek_engine.loading.pruning import remove_unused
from snoek_engine.rewrites import layers, patterns
from snoek_engine.rewrites.editing import apply_rules
from snoek_engine.rewrites.narrowing import narrow
from snoek_engine.rewrites.siblings import merge_siblings, part_siblings


@np.errstate(all="ignore")
def spare_work(graph: ir.Graph) -> None:
    apply_rules(graph, [patterns.rms_norm, layers.fold_into_norm])
    if any(node.op_type == "PackedAttention" for node in graph):
        part_siblings(graph)
    narrow(graph)
    remove_unused(graph)
    merge_siblings(graph)
