"""Turns a graph into native segments, with host steps between them where there is no kernel."""

import math
import sys
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import onnx_ir as ir

from snoek_engine.backends.planned.lowering import Lowerings
from snoek_engine.backends.planned.planning import MAX_SIZES, Member, Planner, Store
from snoek_engine.backends.planned.segment import Segment
from snoek_engine.program import HostStep, Program, Step, given_to, operands

# What exporters compute sizes with. None of these makes a result much larger than its operands.
SIZE_ARITHMETIC = {
    *("Add", "Ceil", "Div", "Floor", "Max", "Min", "Mod", "Mul", "Neg", "Pow", "Reciprocal"),
    *("ReduceProd", "Sqrt", "Sub", "And", "Not", "Or", "Where"),
    *("Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual"),
    *("Cast", "Concat", "Gather", "Identity", "Reshape", "Slice", "Split", "Squeeze", "Unsqueeze"),
    "Transpose",
}


@dataclass(frozen=True)
class Staging:
    lowerings: Lowerings
    weights: Store
    planner: type[Planner]
    by_definition: Callable[[HostStep], Step] = lambda step: step

    def program(self, graph: ir.Graph, nested: bool = False) -> Program:
        """Loops are unrolled only in the main graph: inner ones draw on the outer one's count."""
        sizes, members = size_values(graph), []
        for node in graph:
            step, lowered = HostStep(node, partial(self.program, nested=True)), None
            if node.outputs[0] not in sizes:
                lowered = self.lowerings.lower(node, self.weights)
            if not nested and (unrolling := self.lowerings.unrollings.get(node.op_type)):
                match step.bodies["body"].program.steps:
                    case [Segment() as body]:
                        lowered = unrolling(node, body.planner)
            members.append(Member(node, step, lowered, _measures(node)))
        return self._staged(members, sizes, given_to(graph), list(graph.outputs))

    def _staged(
        self,
        members: list[Member],
        sizes: set[ir.Value],
        given: list[ir.Value],
        results: list[ir.Value],
    ) -> Program:
        """Even stages are segments and odd ones host steps. Each node takes the earliest it can.

        That is -1 for a host step on the inputs, so that no segment has to end for it.
        """
        stages: defaultdict[int, list[Member]] = defaultdict(list)
        stage_of: dict[ir.Value, int] = {}
        last_stage = dict.fromkeys(results, sys.maxsize)
        for member in members:
            read = operands(member.node)
            stage = max((stage_of.get(value, -1) for value in read), default=-1)
            if member.lowered or member.node.outputs[0] in sizes:
                # A size that a kernel computes is known only once its segment has run.
                waits = (stage_of[v] + 1 for v in member.sizes if v in stage_of and v not in sizes)
                stage = max([stage, *waits])
                stage += stage % 2
            else:
                stage |= 1
            stages[stage].append(member)
            stage_of |= dict.fromkeys(member.node.outputs, stage)
            last_stage |= {value: max(stage, last_stage.get(value, 0)) for value in read}

        steps: list[Step] = []
        for stage, own in sorted(stages.items()):
            if stage % 2:
                steps += [self.by_definition(member.step) for member in own]
                continue
            inputs, outputs = given, results  # a lone segment then needs no wiring
            made = [value for member in own for value in member.step.outputs]
            if len(stages) > 1 or not {*results} <= {*made}:
                needed = dict.fromkeys(v for member in own for v in operands(member.node))
                inputs = [v for v in needed if stage_of.get(v) != stage and v.const_value is None]
                outputs = [value for value in made if last_stage.get(value, 0) > stage]
            rolled = None
            if any(member.unrolled for member in own):
                on_host = [replace(m, lowered=None) if m.unrolled else m for m in own]
                rolled = partial(self._staged, on_host, sizes, inputs, outputs)
            planner = self.planner(own, inputs, outputs, self.weights)
            steps.append(Segment(planner, self.by_definition, rolled))
        return Program(given, results, steps)


def size_values(graph: ir.Graph) -> set[ir.Value]:
    """The values known while planning: they follow from shapes, and from inputs that are sizes."""
    sizes = _given_sizes(graph)
    for node in graph:
        if _measures(node) or _is_size_arithmetic(node, sizes):
            sizes.update(node.outputs)
    return sizes


def _given_sizes(graph: ir.Graph) -> set[ir.Value]:
    """The inputs of a few integers from which a shape is computed."""
    wanted: set[ir.Value | None] = set()
    for node in reversed(graph):
        if node.op_type in SIZE_ARITHMETIC and not wanted.isdisjoint(node.outputs):
            wanted.update(node.inputs)
        elif node.op_type in ("ConstantOfShape", "Expand", "Reshape"):
            wanted.add(node.inputs[-1])
    return {
        value
        for value in graph.inputs
        if value in wanted and value.dtype in (ir.DataType.INT32, ir.DataType.INT64)
        if value.shape is not None and value.shape.is_static() and len(value.shape) < 2
        if math.prod(value.shape.numpy()) <= MAX_SIZES
    }


def _measures(node: ir.Node) -> bool:
    return node.op_type in ("Shape", "Size") and operands(node)[0].const_value is None


def _is_size_arithmetic(node: ir.Node, sizes: set[ir.Value]) -> bool:
    return node.op_type in SIZE_ARITHMETIC and all(
        value in sizes or (value.const_value is not None and value.const_value.size <= MAX_SIZES)
        for value in operands(node)
    )
