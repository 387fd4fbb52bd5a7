"""Folds into a convolution what comes before it, since its kernels copy their input anyway."""

from itertools import starmap

import numpy as np
import onnx_ir as ir

from snoek_engine.operators import attributes
from snoek_engine.rewrites.editing import (
    ACTIVATIONS,
    arguments,
    as_activation,
    inputs,
    insert,
    made_by,
    substitute,
)

CHEAP = "Clip", "LeakyRelu", "Relu"  # so that each of several readers may repeat them


def fold_prologues(graph: ir.Graph) -> None:
    for rule in (_padding, _activation):
        for node in list(graph.all_nodes()):
            if node.op_type == "FusedConv" and (found := rule(node)):
                x, changed = found
                operands, given = [x, *node.inputs[1:]], attributes(node) | changed
                substitute(node, insert(node, node.op_type, operands, node.domain, **given))


def _padding(node: ir.Node) -> tuple[ir.Value, dict[str, object]] | None:
    """Zeros around the spatial axes."""
    pad, own = made_by(node.inputs[0], "Pad"), attributes(node)
    given = pad and arguments(pad)
    if not pad or not given or given["mode"] != "constant" or given.get("axes") is not None:
        return None
    rank, pads = len(inputs(node)[1].const_value.shape), np.ravel(given.get("pads", []))
    fill = given.get("constant_value", given.get("value"))
    if np.any(fill) or pads.size != 2 * rank or own["auto_pad"] not in ("NOTSET", "VALID"):
        return None
    ends = pads.reshape(2, rank)
    present = (own["auto_pad"] == "NOTSET" and own["pads"]) or [0] * (2 * rank - 4)
    if ends[:, :2].any() or ends.min() < 0 or len(present) != 2 * rank - 4:
        return None
    total = tuple((ends[:, 2:].ravel() + present).tolist())
    return inputs(pad)[0], {"pads": total, "auto_pad": "NOTSET"}


def _activation(node: ir.Node) -> tuple[ir.Value, dict[str, object]] | None:
    """One that only convolutions with windows read."""
    x = inputs(node)[0]
    maker = made_by(x, *(ACTIVATIONS if len(x.uses()) == 1 else CHEAP))
    if maker is None or x.is_graph_output() or not all(starmap(_reads_windows, x.uses())):
        return None
    activation = as_activation(maker)
    return activation and (inputs(maker)[0], {"prologue": activation})


def _reads_windows(reader: ir.Node, position: int) -> bool:
    if reader.op_type != "FusedConv" or position != 0:
        return False
    return bool(max(inputs(reader)[1].const_value.shape[2:]) > 1)
