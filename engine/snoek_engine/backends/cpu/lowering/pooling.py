"""Pools over one or two spatial axes, on channels-last memory."""

import math

import onnx_ir as ir

from snoek_engine.backends.cpu.calls import Axis
from snoek_engine.backends.cpu.calls.slide import Gathering, Slide
from snoek_engine.backends.cpu.lowering.blocking import images_of
from snoek_engine.backends.cpu.lowering.registry import lowers
from snoek_engine.backends.cpu.memory import Weights
from snoek_engine.backends.cpu.tape import Tape
from snoek_engine.backends.planned.lowering import Lowered
from snoek_engine.backends.planned.views import View
from snoek_engine.backends.planned.windows import pooling

BLOCK = 8192  # values of the output in a chunk, unless a line has more


@lowers("MaxPool", "AveragePool")
def pool(node: ir.Node, weights: Weights) -> Lowered | None:
    if (found := pooling(node)) is None:
        return None
    gathering, geometry = Gathering[found[0].name], found[1]

    def plan(tape: Tape, x: View) -> View:
        slide, out = geometry.new(tape, x, x.shape[1])
        source, target = images_of(tape.dense(x, geometry.order)), images_of(out)
        down, across = map(Axis, slide.kernel, slide.strides, slide.dilations, slide.before)
        lines, block = x.shape[0] * target.height, -(-BLOCK // (target.width * target.channels))
        call = Slide(gathering, source, target, down, across, lines, block)
        tape.add(call, -(-lines // block), work=4 * math.prod(slide.kernel) * out.size)
        return out

    return Lowered(plan, node.inputs)
