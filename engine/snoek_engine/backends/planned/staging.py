"""Turns a graph into native segments, with host steps between them where there is no kernel."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass

import onnx_ir as ir

from snoek_engine.backends.planned.lowering import Lowerings
from snoek_engine.backends.planned.planning import MAX_SIZES, Member, Planner, Store
from snoek_engine.backends.planned.segment import Segment
from snoek_engine.program import HostStep, Program, Step, operands, program_of

# What exporters compute sizes with. None of these makes a result much larger than its operands.
SIZE_ARITHMETIC = {
    *("Add", "Ceil", "Div", "Floor", "Max", "Min", "Mod", "Mul", "Neg", "Pow", "Reciprocal"),
    *("ReduceProd", "Sqrt", "Sub", "Equal", "Greater", "Less", "Not", "Where"),
    *("Cast", "Concat", "Gather", "Identity", "Reshape", "Slice", "Split", "Squeeze", "Unsqueeze"),
}


@dataclass(frozen=True)
class Staging:
    lowerings: Lowerings
    weights: Store
    planner: type[Planner]
    by_definition: Callable[[HostStep], Step] = lambda step: step

    def program(self, graph: ir.Graph) -> Program:
        """Even stages are segments and odd ones host steps. Each node takes the earliest it can."""
        stages: defaultdict[int, list[Member]] = defaultdict(list)
        stage_of: dict[ir.Value, int] = {}
        last_stage: dict[ir.Value, int] = {}
        sizes = size_values(graph)
        for node in graph:
            read = operands(node)
            measures, on_sizes = _measures(node), node.outputs[0] in sizes
            step = HostStep(node, self.program)
            lowered = None if on_sizes else self.lowerings.lower(node, self.weights)
            member = Member(node, step, lowered, measures)
            stage = max((stage_of.get(value, 0) for value in read), default=0)
            if on_sizes or member.lowered:
                # A size that a kernel computes is known only once its segment has run.
                waits = (stage_of[v] + 1 for v in member.sizes if v in stage_of and v not in sizes)
                stage = max([stage, *waits])
                stage += stage % 2
            else:
                stage |= 1
            stages[stage].append(member)
            stage_of |= dict.fromkeys(node.outputs, stage)
            last_stage |= {value: max(stage, last_stage.get(value, 0)) for value in read}

        steps: list[Step] = []
        for stage, members in sorted(stages.items()):
            if stage % 2:
                steps += [self.by_definition(member.step) for member in members]
                continue
            made = [value for member in members for value in member.step.outputs]
            needed = dict.fromkeys(v for member in members for v in operands(member.node))
            inputs = [v for v in needed if stage_of.get(v) != stage and v.const_value is None]
            outputs = [v for v in made if v.is_graph_output() or last_stage.get(v, 0) > stage]
            if (
                len(stages) == 1
                and set(outputs) == set(graph.outputs)
                and set(inputs) <= set(graph.inputs)
            ):
                inputs, outputs = list(graph.inputs), list(graph.outputs)  # so it needs no wiring
            planner = self.planner(members, inputs, outputs, self.weights)
            steps.append(Segment(planner, self.by_definition))
        return program_of(graph, steps)


def size_values(graph: ir.Graph) -> set[ir.Value]:
    """The values that follow from shapes alone, and so are known while planning."""
    sizes: set[ir.Value] = set()
    for node in graph:
        if _measures(node) or _is_size_arithmetic(node, sizes):
            sizes.update(node.outputs)
    return sizes


def _measures(node: ir.Node) -> bool:
    return node.op_type in ("Shape", "Size") and operands(node)[0].const_value is None


def _is_size_arithmetic(node: ir.Node, sizes: set[ir.Value]) -> bool:
    return node.op_type in SIZE_ARITHMETIC and all(
        value in sizes or (value.const_value is not None and value.const_value.size <= MAX_SIZES)
        for value in operands(node)
    )
