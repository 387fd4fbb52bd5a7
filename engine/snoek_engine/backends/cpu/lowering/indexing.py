"""Operators that read at positions which their operands give."""

import math

import numpy as np
import onnx_ir as ir

from snoek_engine.backends.cpu import calls
from snoek_engine.backends.cpu.lowering.registry import lowers
from snoek_engine.backends.cpu.memory import Weights
from snoek_engine.backends.cpu.tape import Tape
from snoek_engine.backends.planned.lowering import Lowered
from snoek_engine.backends.planned.views import View
from snoek_engine.operators import attributes
from snoek_engine.operators.arguments import checked_axis


@lowers("Gather", any_type=True)
def gather(node: ir.Node, weights: Weights) -> Lowered:
    given = attributes(node)["axis"]

    def plan(tape: Tape, x: View, indices: View) -> View:
        axis = checked_axis(given, x.ndim)
        if indices.dtype not in (np.int64, np.int32):
            raise ValueError("indices must be int32 or int64")
        before, choices, after = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
        x, indices = tape.dense(x), tape.dense(indices)
        target = tape.new((*before, *indices.shape, *after), dtype=x.dtype)
        addresses = x.address, indices.address, target.address
        sizes = math.prod(after) * x.dtype.itemsize, indices.dtype.itemsize
        tape.add(calls.Gather(*addresses, math.prod(before), choices, indices.size, *sizes))
        return target

    return Lowered(plan, node.inputs)
