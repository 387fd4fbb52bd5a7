"""InstanceNormalization, on channels-last memory."""

import onnx_ir as ir

from snoek_engine.backends.cpu.calls import Share
from snoek_engine.backends.cpu.calls.standardizing import Standardize
from snoek_engine.backends.cpu.lowering.registry import lowers
from snoek_engine.backends.cpu.memory import Weights
from snoek_engine.backends.cpu.tape import Tape
from snoek_engine.backends.cpu.target import LANES
from snoek_engine.backends.planned.lowering import Lowered
from snoek_engine.backends.planned.views import View
from snoek_engine.operators import attributes


@lowers("InstanceNormalization")
def instance_norm(node: ir.Node, weights: Weights) -> Lowered:
    epsilon = attributes(node)["epsilon"]

    def plan(tape: Tape, x: View, scale: View, bias: View) -> View:
        if x.ndim < 3 or not scale.shape == bias.shape == x.shape[1:2]:
            raise ValueError("the channels differ")
        (images, channels), order = x.shape[:2], (0, *range(2, x.ndim), 1)
        source, y = tape.dense(x, order), tape.new(x.shape, order)
        count = -(-channels // LANES)
        registers = Share(count, min(count, -(-tape.threads // images)))
        sizes = x.size // (images * channels), channels, registers
        affine = tape.dense(scale).address, tape.dense(bias).address
        call = Standardize(source.address, y.address, *sizes, *affine, epsilon)
        tape.add(call, images * registers.blocks, work=16 * x.size, scratch=2 * count * LANES)
        return y

    return Lowered(plan, node.inputs)
