"""Finds the loop in which skl2onnx measures the distance to each training row in turn."""

import numpy as np
import onnx_ir as ir

from snoek_engine.operators import FUSED, attributes
from snoek_engine.program import constant, subgraphs
from snoek_engine.rewrites.editing import arguments, inputs, insert, made_by, rank


def scanned_distances(node: ir.Node) -> ir.Value | None:
    """Transpose(Scan(x, rows)), whose body keeps x and gives ReduceSumSquare(x - row)."""
    scan = made_by(node.inputs[0], "Scan") if node.op_type == "Transpose" else None
    if scan is None or len(scan.inputs) != 2 or list(scan.outputs[1:]) != inputs(node):
        return None
    (x, rows), (body,) = inputs(scan), subgraphs(scan)
    if set(scan.attributes) != {"body", "num_scan_inputs"} or scan.version == 8:
        return None
    if attributes(scan)["num_scan_inputs"] != 1 or attributes(node)["perm"] not in (None, (1, 0)):
        return None
    table = constant(rows)
    if table is None or table.ndim != 2 or rank(x) != 2 or x.shape[1] != table.shape[1]:
        return None
    kept, total = made_by(body.outputs[0], "Identity"), made_by(body.outputs[1], "ReduceSumSquare")
    if kept is None or total is None or kept.inputs[0] is not body.inputs[0]:
        return None
    difference, given = made_by(total.inputs[0], "Sub"), arguments(total)
    if difference is None or set(difference.inputs) != set(body.inputs) or given is None:
        return None
    if given["keepdims"] or np.ravel(given.get("axes", [])).tolist() not in ([1], [-1]):
        return None
    return insert(node, "Distances", [x, rows], FUSED)
