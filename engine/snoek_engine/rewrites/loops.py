"""Lets a loop's body read a weight that its exporter passed through as a state."""

import onnx_ir as ir

from snoek_engine.program import subgraphs
from snoek_engine.rewrites.editing import made_by


def expose_weights(graph: ir.Graph) -> None:
    for node in graph.all_nodes():
        if node.op_type != "Loop":
            continue
        (body,) = subgraphs(node)
        ends = zip(node.inputs[2:], body.inputs[2:], body.outputs[1:], strict=False)
        for initial, state, update in ends:
            kept = made_by(update, "Identity")
            if initial and initial.const_value is not None and kept and kept.inputs[0] is state:
                state.replace_all_uses_with(initial)
                kept.replace_input_with(0, state)
