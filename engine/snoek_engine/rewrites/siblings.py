"""Joins dense layers that read the same value, such as a query, key and value, into one."""

from collections import defaultdict
from functools import cache
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
import onnx_ir as ir

from snoek_engine.loading.pruning import remove
from snoek_engine.loading.symbols import is_fixed
from snoek_engine.operators import FUSED, attributes
from snoek_engine.rewrites.editing import (
    hand_over,
    inputs,
    insert,
    made_by,
    new_constant,
    new_integers,
    only_for,
    rank,
    sizes_of,
)


def merge_siblings(graph: ir.Graph) -> None:
    families: defaultdict[object, list[ir.Node]] = defaultdict(list)
    for node in graph.all_nodes():
        if node.op_type == "Dense" and not node.inputs[3] and not attributes(node)["activation"]:
            x, w, b, _ = inputs(node)
            families[node.graph, x, w.const_value.shape[0], b is None].append(node)
    joining = cache(_joined)  # weights that several layers share stay shared
    for layers in families.values():
        if len(layers) > 1:
            w, b = (joining(*(layer.inputs[i] for layer in layers)) for i in (1, 2))
            operands = [layers[0].inputs[0], w, b, None]
            split_among(layers, insert(layers[0], "Dense", operands, FUSED))


def part_siblings(graph: ir.Graph) -> None:
    """The reverse, for layers that come joined, so that each part can be narrowed alone."""
    for split in [node for node in graph if node.op_type == "Split"]:
        joined = inputs(split)[0]
        layer, widths = made_by(joined, "Dense"), [(sizes_of(x) or [0])[-1] for x in split.outputs]
        if layer is None or layer.inputs[3] or not only_for(joined, split) or not is_fixed(widths):
            continue
        x, w, b, _ = inputs(layer)
        if attributes(split)["axis"] not in (-1, (rank(joined) or 0) - 1) or not all(widths):
            continue
        for part, (start, end) in zip(
            split.outputs, pairwise([0, *accumulate(widths)]), strict=True
        ):
            own = [v and new_constant(v.const_value.numpy()[..., start:end]) for v in (w, b)]
            hand_over(part, insert(layer, "Dense", [x, *own, None], FUSED, **attributes(layer)))
        remove(split)
        remove(layer)


def _joined(*parts: Any) -> ir.Value | None:
    if parts[0] is None:
        return None
    return new_constant(np.concatenate([x.const_value.numpy() for x in parts], -1))


def split_among(layers: list[ir.Node], joined: ir.Value) -> None:
    """Replace each layer with its own columns of a result that is made before the first."""
    sizes = new_integers([inputs(layer)[1].const_value.shape[1] for layer in layers])
    split = ir.node("Split", [joined, sizes], {"axis": -1}, num_outputs=len(layers))
    layers[0].prepend(split)
    for layer, part in zip(layers, split.outputs, strict=True):
        hand_over(layer.outputs[0], part)
        remove(layer)
