"""What classical models need beside trees: distances, lookups and pairwise coupling."""

import numpy as np
import onnx_ir as ir

from snoek_engine.backends.cpu.calls.classical import Couple, Distances, Lookup
from snoek_engine.backends.cpu.lowering.registry import lowers
from snoek_engine.backends.cpu.memory import Weights
from snoek_engine.backends.cpu.tape import Tape
from snoek_engine.backends.planned.lowering import Lowered
from snoek_engine.backends.planned.views import View
from snoek_engine.operators import attributes
from snoek_engine.operators.ml.coupling import ROUNDS, TOLERANCE
from snoek_engine.operators.ml.lookup import Keys

INT64 = np.dtype(np.int64)


@lowers("Distances")
def distances(node: ir.Node, weights: Weights) -> Lowered:
    def plan(tape: Tape, a: View, b: View) -> View:
        (rows, depth), (others, other_depth) = a.shape, b.shape
        if depth != other_depth:
            raise ValueError("the widths differ")
        a, b, target = tape.dense(a), tape.dense(b), tape.new((rows, others))
        call = Distances(a.address, b.address, target.address, others, depth)
        tape.add(call, rows, work=4 * rows * b.size)
        return target

    return Lowered(plan, node.inputs)


@lowers("Lookup", any_type=True)
def lookup(node: ir.Node, weights: Weights) -> Lowered | None:
    given = attributes(node)
    keys: Keys = given["keys"]
    if keys.sorted.dtype != INT64:
        return None
    stored = weights.store(keys.sorted), weights.store(keys.positions.astype(INT64))

    def plan(tape: Tape, x: View) -> View:
        source, target = tape.dense(x, x.order), tape.new(x.shape, x.order, INT64)
        addresses = source.address, target.address, stored[0].address, stored[1].address
        tape.add(Lookup(*addresses, x.size, len(keys.sorted), keys.count, given["required"]))
        return target

    return Lowered(plan, node.inputs)


@lowers("Couple")
def couple(node: ir.Node, weights: Weights) -> Lowered:
    classes = attributes(node)["classes"]

    def plan(tape: Tape, x: View) -> View:
        if x.shape[1:] != (classes * (classes - 1) // 2,):
            raise ValueError("each pair of classes needs a column")
        source, target = tape.dense(x), tape.new((x.shape[0], classes))
        call = Couple(source.address, target.address, classes, ROUNDS, TOLERANCE / classes)
        tape.add(call, x.shape[0], work=256 * x.size, scratch=2 * classes * (classes + 2))
        return target

    return Lowered(plan, node.inputs)
