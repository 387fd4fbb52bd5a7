"""Conversions between floats and bytes. Results keep the memory order of their operands."""

import numpy as np
import onnx_ir as ir

from snoek_engine.backends.cpu.calls.levels import Coded, Extremes, Kind, LevelRange, Recode
from snoek_engine.backends.cpu.lowering.registry import lowers
from snoek_engine.backends.cpu.memory import Weights
from snoek_engine.backends.cpu.tape import Tape
from snoek_engine.backends.planned.lowering import Lowered
from snoek_engine.backends.planned.views import FLOAT, View
from snoek_engine.operators import attributes

BLOCK = 16384  # values in a chunk
KINDS = {np.dtype(np.uint8): Kind.UNSIGNED, np.dtype(np.int8): Kind.SIGNED}


def _coded(x: View, scale: View, zero: View) -> Coded:
    return Coded(x.address, KINDS[x.dtype], scale.address, zero.address)


def _add_recode(tape: Tape, source: Coded, other: Coded, target: Coded, size: int) -> None:
    tape.add(Recode(source, other, target, size, BLOCK), -(-size // BLOCK), work=8 * size)


@lowers("Encode", any_type=True)
def encode(node: ir.Node, weights: Weights) -> Lowered:
    dtype = attributes(node)["to"].numpy()

    def plan(tape: Tape, x: View, scale: View, zero: View) -> View:
        source, target = tape.dense(x, x.order), tape.new(x.shape, x.order, dtype)
        _add_recode(tape, Coded(source.address), Coded(), _coded(target, scale, zero), x.size)
        return target

    return Lowered(plan, node.inputs)


@lowers("Decode", any_type=True)
def decode(node: ir.Node, weights: Weights) -> Lowered:
    def plan(tape: Tape, x: View, scale: View, zero: View) -> View:
        source, target = tape.dense(x, x.order), tape.new(x.shape, x.order, FLOAT)
        _add_recode(tape, _coded(source, scale, zero), Coded(), Coded(target.address), x.size)
        return target

    return Lowered(plan, node.inputs)


@lowers("IntegerAdd", any_type=True)
def add(node: ir.Node, weights: Weights) -> Lowered:
    dtype = attributes(node)["to"].numpy()

    def plan(tape: Tape, a: View, b: View, *terms: View) -> View:
        shape = a.shape if a.shape == b.shape else np.broadcast_shapes(a.shape, b.shape)
        order = (a if a.size >= b.size else b).broadcast(shape).order
        a, b = (tape.dense(x.broadcast(shape), order) for x in (a, b))
        target = tape.new(shape, order, dtype)
        coded = (_coded(x, *terms[2 * i : 2 * i + 2]) for i, x in enumerate((a, b, target)))
        _add_recode(tape, next(coded), next(coded), next(coded), target.size)
        return target

    return Lowered(plan, node.inputs)


@lowers("LevelRange")
def level_range(node: ir.Node, weights: Weights) -> Lowered:
    def plan(tape: Tape, x: View) -> list[View]:
        x, chunks = tape.dense(x, x.order), -(-x.size // BLOCK)
        if tape.threads > 1 and chunks > 1:
            source, x = x, tape.new((2 * chunks,))
            tape.add(Extremes(source.address, x.address, source.size, BLOCK), chunks)
        scale, zero = tape.new(()), tape.new(())
        tape.add(LevelRange(x.address, scale.address, zero.address, x.size))
        return [scale, zero]

    return Lowered(plan, node.inputs, takes_empty=True)
