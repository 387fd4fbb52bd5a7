"""TopK, for a small constant k."""

import numpy as np
import onnx_ir as ir

from snoek_engine.backends.cpu.calls.ranking import TopK
from snoek_engine.backends.cpu.lowering.registry import lowers
from snoek_engine.backends.cpu.memory import Weights
from snoek_engine.backends.cpu.tape import Tape
from snoek_engine.backends.planned.lowering import Lowered
from snoek_engine.backends.planned.views import View
from snoek_engine.operators.arguments import checked_axis
from snoek_engine.rewrites.editing import arguments, inputs

LARGEST_K = 128  # insertion takes up to k steps for each value, so beyond this a sort is safer


@lowers("TopK", any_type=True)
def top_k(node: ir.Node, weights: Weights) -> Lowered | None:
    given = arguments(node)
    if given is None or inputs(node)[0].dtype != ir.DataType.FLOAT or np.size(given["k"]) != 1:
        return None
    k = int(np.ravel(given["k"])[0])

    def plan(tape: Tape, x: View) -> list[View]:
        axis = checked_axis(given["axis"], x.ndim)
        if (columns := x.shape[axis]) < k:
            raise ValueError("the axis is shorter than k")
        order = (*(other for other in range(x.ndim) if other != axis), axis)
        source, shape = tape.dense(x, order), x.part(axis, 0, k).shape
        values, indices = tape.new(shape, order), tape.new(shape, order, np.dtype(np.int64))
        addresses = source.address, values.address, indices.address
        call = TopK(*addresses, columns, k, given["largest"])
        tape.add(call, x.size // columns, work=32 * x.size)
        return [values, indices]

    return Lowered(plan, node.inputs[:1]) if 0 < k <= LARGEST_K else None
