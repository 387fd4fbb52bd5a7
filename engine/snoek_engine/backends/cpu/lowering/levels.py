"""Quantisation that stays in float32. Results keep the memory order of their operands."""

import onnx_ir as ir

from snoek_engine.backends.cpu.calls.levels import LevelRange, Levels
from snoek_engine.backends.cpu.lowering.elementwise import BLOCK
from snoek_engine.backends.cpu.lowering.registry import lowers
from snoek_engine.backends.cpu.memory import Weights
from snoek_engine.backends.cpu.tape import Tape
from snoek_engine.backends.planned.lowering import Lowered
from snoek_engine.backends.planned.views import View
from snoek_engine.operators import attributes


@lowers("Levels")
def levels(node: ir.Node, weights: Weights) -> Lowered:
    given = attributes(node)

    def plan(tape: Tape, x: View, scale: View, zero: View) -> View:
        source, target = tape.dense(x, x.order), tape.new(x.shape, x.order)
        addresses = source.address, target.address, scale.address, zero.address
        call = Levels(*addresses, x.size, BLOCK, given["low"], given["high"])
        tape.add(call, -(-x.size // BLOCK), work=8 * x.size)
        return target

    return Lowered(plan, node.inputs)


@lowers("LevelRange")
def level_range(node: ir.Node, weights: Weights) -> Lowered:
    def plan(tape: Tape, x: View) -> list[View]:
        source, scale, zero = tape.dense(x, x.order), tape.new(()), tape.new(())
        tape.add(LevelRange(source.address, scale.address, zero.address, x.size))
        return [scale, zero]

    return Lowered(plan, node.inputs, takes_empty=True)
