"""Scan and Loop, where sizes settle the count: the body is planned once and its calls repeated.

Whatever this declines, at planning or because a Loop ends early, runs on the host instead.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import onnx_ir as ir

from snoek_engine.backends.cpu.calls.typed import Require
from snoek_engine.backends.cpu.lowering.registry import LOWERINGS
from snoek_engine.backends.cpu.lowering.typed import count
from snoek_engine.backends.cpu.tape import Tape
from snoek_engine.backends.planned.arena import NoKernel
from snoek_engine.backends.planned.lowering import Lowered
from snoek_engine.backends.planned.planning import Planner
from snoek_engine.backends.planned.segment import MOST_UNROLLED
from snoek_engine.backends.planned.views import View
from snoek_engine.operators import Array, attributes
from snoek_engine.operators.arguments import checked_axis, scalar
from snoek_engine.program import captured_values, subgraphs
from snoek_engine.rewrites.editing import inputs, made_by


class _Outside(NamedTuple):
    """What a body takes from the graph around it."""

    views: dict[ir.Value, View]
    sizes: dict[ir.Value, Array]


@dataclass(frozen=True)
class _Body:
    planner: Planner
    states: Sequence[ir.Value]  # as they enter
    items: Sequence[ir.Value]  # the other inputs, which change with each iteration
    updates: Sequence[ir.Value]  # the states as they leave
    stacked: Sequence[ir.Value]
    condition: ir.Value | None = None

    def unroll(
        self,
        tape: Tape,
        initial: Sequence[View],
        sequences: Sequence[View],
        outside: _Outside,
    ) -> tuple[list[View], list[View]]:
        """The last states and the stacked outputs. Time is the first axis of each sequence."""
        (length,) = {x.shape[0] for x in sequences}
        if not 0 < length <= MOST_UNROLLED:
            raise NoKernel("the loop is empty, or long")
        changes = [_changes(*ends) for ends in zip(self.states, self.updates, strict=True)]
        states = [
            tape.copy(x, tape.new(x.shape, dtype=x.dtype)) if changing else x
            for x, changing in zip(initial, changes, strict=True)
        ]
        items = [tape.new(x.shape[1:], dtype=x.dtype) for x in sequences]
        given = outside.views | dict(
            zip([*self.states, *self.items], [*states, *items], strict=True)
        )
        for value, view in given.items():
            if any(use.node.op_type == "Gather" for use in value.uses()):
                given[value] = tape.dense(view)  # or each iteration would copy the whole sequence
        first_row = len(tape.rows)
        with tape.apart(), tape.recording() as replay:
            made = self.planner.inline(tape, given, outside.sizes)
            moves = [
                (value, state)
                for value, state, changing in zip(self.updates, states, changes, strict=True)
                if changing
            ]
            for value, view in made.items():  # a view of a state would change with it
                if any(view.buffer is state.buffer for _, state in moves):
                    made[value] = tape.copy(view, tape.new(view.shape, dtype=view.dtype))
            for value, state in moves:
                if (made[value].shape, made[value].dtype) != (state.shape, state.dtype):
                    raise NoKernel("a state changes its shape")
                tape.copy(made[value], state)
        parts = [made[value] for value in self.stacked]
        if length * sum(x.size * x.dtype.itemsize for x in parts) > tape.limit // 2:
            raise NoKernel("a loop that ends early may need far less memory")
        stacks = [tape.new((length, *x.shape), dtype=x.dtype) for x in parts]
        for time in range(length):
            for sequence, item in zip(sequences, items, strict=True):
                tape.copy(_at(sequence, time), item)
            replay()
            for part, stack in zip(parts, stacks, strict=True):
                tape.copy(part, _at(stack, time))
            if self.condition is not None:
                _go_on(tape, made[self.condition], time + 1 < length)
            if time == 0 and (len(tape.rows) - first_row) * length > MOST_UNROLLED:
                raise NoKernel("the tape would be long")
        return states, stacks


def _changes(state: ir.Value, update: ir.Value) -> bool:
    identity = made_by(update, "Identity")
    return identity is None or identity.inputs[0] is not state


def _at(x: View, time: int) -> View:
    return x.part(0, time, 1).with_axes(x.shape[1:], x.strides[1:])


def _go_on(tape: Tape, condition: View, must: bool) -> None:
    if condition.size != 1 or condition.dtype != bool:
        raise ValueError("a condition is one bool")
    if must:
        tape.add(Require(condition.address))


def _lowered(
    node: ir.Node,
    planner: Planner,
    tensors: Sequence[ir.Value],
    sizes: Sequence[ir.Value | None],
    plan: Callable[..., list[View]],
) -> Lowered | None:
    """`plan(tape, tensors, sizes, outside)` gets the node's own operands in two sequences."""
    captured = captured_values(subgraphs(node)[0])
    read = [value for value in planner.inputs if value in planner.sizes]
    kinds = {value.dtype for value in (*tensors, *captured, *node.outputs)}
    if not {*read} <= {*captured} or kinds & {None, ir.DataType.STRING}:
        return None
    viewed = [*tensors, *captured]

    def split(tape: Tape, *operands: Any) -> list[View]:
        views, arrays = operands[: len(viewed)], operands[len(viewed) :]
        outer = dict(zip(captured, views[len(tensors) :], strict=True))
        known = dict(zip(read, arrays[len(sizes) :], strict=True))
        made = plan(tape, views[: len(tensors)], arrays[: len(sizes)], _Outside(outer, known))
        return made[: len(node.outputs)]

    return Lowered(split, viewed, [*sizes, *read], takes_empty=True)


@LOWERINGS.unrolls("Scan")
def scan(node: ir.Node, planner: Planner) -> Lowered | None:
    given, (graph,) = attributes(node), subgraphs(node)
    if node.version == 8:
        return None
    carried = len(node.inputs) - given["num_scan_inputs"]
    ins, outs = list(graph.inputs), list(graph.outputs)
    body = _Body(planner, ins[:carried], ins[carried:], outs[:carried], outs[carried:])

    def along(side: str, views: Sequence[View]) -> list[tuple[View, int, int]]:
        axes, backwards = (
            given[f"scan_{side}_{x}"] or [0] * len(views) for x in ("axes", "directions")
        )
        return [
            (x, checked_axis(axis, x.ndim), b)
            for x, axis, b in zip(views, axes, backwards, strict=True)
        ]

    def plan(tape: Tape, views: Sequence[View], _: object, outside: _Outside) -> list[View]:
        sequences = [
            _turned(x.transpose((axis, *range(axis), *range(axis + 1, x.ndim))), backwards)
            for x, axis, backwards in along("input", views[carried:])
        ]
        states, stacks = body.unroll(tape, views[:carried], sequences, outside)
        return states + [
            _turned(y, backwards).transpose((*range(1, axis + 1), 0, *range(axis + 1, y.ndim)))
            for y, axis, backwards in along("output", stacks)
        ]

    return _lowered(node, planner, inputs(node), [], plan)


def _turned(x: View, backwards: int) -> View:
    if not backwards or not x.size:
        return x
    return x.part(0, x.shape[0] - 1, 1).with_axes(x.shape, (-x.strides[0], *x.strides[1:]))


@LOWERINGS.unrolls("Loop")
def loop(node: ir.Node, planner: Planner) -> Lowered | None:
    (trips, going, *initial), (graph,) = inputs(node, 2), subgraphs(node)
    (number, again, *states), (more, *outs) = graph.inputs, graph.outputs
    body = _Body(planner, states, [number], outs[: len(states)], outs[len(states) :], more)

    def plan(
        tape: Tape, views: Sequence[View], sizes: Sequence[Any], outside: _Outside
    ) -> list[View]:
        length = scalar(sizes[0], "M") if sizes[1] is None or scalar(sizes[1], "cond") else 0
        numbers = count(tape, min(max(length, 0), MOST_UNROLLED + 1))
        outside.views[again] = tape.constant(np.array(True))
        last, stacks = body.unroll(tape, views, [numbers], outside)
        return last + stacks

    return trips and _lowered(node, planner, initial, [trips, going], plan)
