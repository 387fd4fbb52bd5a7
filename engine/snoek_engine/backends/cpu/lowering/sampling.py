"""Random numbers, and choices of a class."""

import math

import numpy as np
import onnx_ir as ir

from snoek_engine.backends.cpu.calls.sampling import ArgMax, Draw, Noise, Source
from snoek_engine.backends.cpu.lowering.registry import lowers
from snoek_engine.backends.cpu.memory import Weights
from snoek_engine.backends.cpu.tape import Tape
from snoek_engine.backends.planned.lowering import Lowered
from snoek_engine.backends.planned.views import View
from snoek_engine.operators import Array, attributes
from snoek_engine.operators.arguments import checked_axis, integers
from snoek_engine.operators.sampling import part_size
from snoek_engine.rewrites.editing import inputs

BLOCK = 1024  # random numbers in a chunk


def _source(tape: Tape, key: View, out: View, stream: int) -> Source:
    return Source(tape.dense(key).address, part_size(key.shape, out.size), stream)


@lowers("Noise", any_type=True)
def noise(node: ir.Node, weights: Weights) -> Lowered:
    given = attributes(node)

    def plan(tape: Tape, key: View, shape: Array) -> View:
        if min(sizes := tuple(integers(shape)), default=0) < 0:
            raise ValueError("a size is negative")
        out = tape.new(sizes)
        source = _source(tape, key, out, given["stream"])
        call = Noise(source, out.address, out.size, BLOCK, given["normal"])
        tape.add(call, -(-out.size // BLOCK), work=1000 * out.size)
        return out

    return Lowered(plan, node.inputs[:1], node.inputs[1:])


@lowers("Draw", any_type=True)
def draw(node: ir.Node, weights: Weights) -> Lowered | None:
    given = attributes(node)
    samples, dtype = given["sample_size"], ir.DataType(given["dtype"]).numpy()

    def plan(tape: Tape, logits: View, key: View) -> View:
        rows, columns = logits.shape
        logits, out = tape.dense(logits), tape.new((rows, samples), dtype=dtype)
        source, sizes = _source(tape, key, out, given["stream"]), (rows, columns, samples)
        tape.add(
            Draw(source, logits.address, out.address, *sizes, dtype.itemsize),
            scratch=2 * columns,
        )
        return out

    covered = inputs(node)[0].dtype == ir.DataType.FLOAT and dtype in (np.int32, np.int64)
    return Lowered(plan, node.inputs) if covered and samples >= 0 else None


@lowers("ArgMax", any_type=True)
def arg_max(node: ir.Node, weights: Weights) -> Lowered | None:
    given = attributes(node)

    def plan(tape: Tape, x: View) -> View:
        axis = checked_axis(given["axis"], x.ndim)
        source = tape.dense(x, (*range(axis), *range(axis + 1, x.ndim), axis))
        shape = (*x.shape[:axis], *[1] * given["keepdims"], *x.shape[axis + 1 :])
        out = tape.new(shape, dtype=np.dtype(np.int64))
        tape.add(ArgMax(source.address, out.address, math.prod(shape), x.shape[axis]))
        return out

    covered = inputs(node)[0].dtype == ir.DataType.FLOAT and not given["select_last_index"]
    return Lowered(plan, node.inputs) if covered else None
