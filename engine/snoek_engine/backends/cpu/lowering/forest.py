"""Tree ensembles that add up their votes. Loading has checked every index in them."""

import numpy as np
import onnx_ir as ir

from snoek_engine.backends.cpu.calls.forest import Forest
from snoek_engine.backends.cpu.lowering.products import even_block
from snoek_engine.backends.cpu.lowering.registry import lowers
from snoek_engine.backends.cpu.memory import Weights
from snoek_engine.backends.cpu.tape import Tape
from snoek_engine.backends.planned.lowering import Lowered
from snoek_engine.backends.planned.views import View
from snoek_engine.operators import attributes
from snoek_engine.operators.ml.forest import Trees

WALKS = 512  # under way at once: a few trees for many rows, so that those trees stay in the cache
ROW_BLOCK = 128
WALK_WORK = 512  # the multiply-adds that take about as long as one walk


@lowers("Forest")
def forest(node: ir.Node, weights: Weights) -> Lowered | None:
    given = attributes(node)
    trees: Trees = given["trees"]
    if given["combine"] != "SUM":
        return None
    nodes = np.column_stack([trees.features, trees.bounds.view(np.int32), trees.children])
    tables = nodes, trees.roots, trees.starts, trees.targets, trees.weights
    stored, count = [weights.store(table) for table in tables], len(trees.roots)

    def plan(tape: Tape, x: View) -> View:
        trees.check(x.shape)
        (rows, features), columns = x.shape, trees.columns
        source, target = tape.dense(x), tape.new((rows, columns))
        block = even_block(rows, ROW_BLOCK, tape.threads)
        addresses = [source.address, target.address, *(table.address for table in stored)]
        sizes = rows, features, columns, count, block, WALKS // block
        tape.add(
            Forest._make([*addresses, *sizes]),
            -(-rows // block),
            work=WALK_WORK * rows * count,
            scratch=4 * WALKS + 2 * block * columns,
        )
        return target

    return Lowered(plan, node.inputs)
