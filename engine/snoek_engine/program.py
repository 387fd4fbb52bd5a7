"""A graph as a list of steps. Every backend runs one; they differ in the steps that they make."""

import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Iterable, Sequence
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
import onnx_ir as ir

from snoek_engine.operators import Array, attributes, definition
from snoek_engine.operators.limits import check_operands, limited, start_counting
from snoek_proto import InvalidInput

# Yields the share of the work that is done at each pause, always below 1, and returns the outputs.
Steps = Generator[float, None, Sequence[Array]]


Run = Callable[[list[Any], Any], Sequence[Array]]

# From inputs by name and the number of a key to outputs by name, or None if it does not apply.
Shortcut = Callable[[Any, int], dict[str, Array] | None]


class Names(NamedTuple):
    inputs: Sequence[str]
    outputs: Sequence[str]


def no_shortcut(inputs: object, key: int) -> None:
    return None


class Step(ABC):
    inputs: Sequence[ir.Value | None]
    outputs: Sequence[ir.Value]
    steady = False  # whether its time follows from the shapes of its inputs, whatever their values

    @abstractmethod
    def run(self, arrays: list[Any], workspace: Any) -> Sequence[Array]:
        """Compute the outputs. `workspace` is the worker's memory, with a `limit` in bytes.

        A step with subgraphs also reads its `loop_limit`.
        """

    def run_in_steps(self, arrays: list[Any], workspace: Any) -> Steps:
        """The same, pausing wherever it can."""
        yield from ()
        return self.run(arrays, workspace)

    def for_one_form(self) -> Run:
        """A `run` that is only ever given the same shapes, types and kind of workspace."""
        return self.run

    def shortcut(self, names: Names, arrays: list[Any], workspace: Any) -> Shortcut:
        """The quickest way to run inputs of the same form as these, in this workspace."""
        return no_shortcut


class HostStep(Step):
    """One node, computed by its operator's definition."""

    def __init__(
        self, node: ir.Node, compile_graph: "Callable[[ir.Graph], Program] | None" = None
    ) -> None:
        operator = definition(node)
        assert operator is not None, "unsupported operators are refused at load"
        self.label = label(node)
        self._function = operator.function
        self._attributes = attributes(node)
        graphs = {name: x for name, x in self._attributes.items() if isinstance(x, ir.Graph)}
        captured = {name: captured_values(graph) for name, graph in graphs.items()}
        self.bodies = {
            name: Body((compile_graph or interpret)(graph), list(graph.outputs), captured[name])
            for name, graph in graphs.items()
        }
        self._rounded = [i for i, v in enumerate(node.outputs) if v.dtype == ir.DataType.BFLOAT16]
        self._operands = len(node.inputs)
        self.inputs = [*node.inputs, *(v for values in captured.values() for v in values)]
        self.outputs = list(node.outputs)

    def evaluate(self, arrays: Sequence[Any], limit: int = sys.maxsize) -> list[Array]:
        """The outputs of a node without subgraphs. No array on the way may pass `limit` bytes."""
        return limited(limit, self._call, arrays, limit, self._attributes)

    def run(self, arrays: list[Any], workspace: Any) -> list[Array]:
        if not self.bodies:
            return limited(workspace.limit, self._call, arrays, workspace.limit, self._attributes)
        return limited(workspace.limit, self._run_with_bodies, arrays, workspace)

    def _run_with_bodies(self, arrays: list[Any], workspace: Any) -> list[Array]:
        start_counting(workspace.loop_limit)
        rest = iter(arrays[self._operands :])
        bodies = {
            name: Body(program, outputs, list(islice(rest, len(captured))), workspace)
            for name, (program, outputs, captured, _) in self.bodies.items()
        }
        return self._call(arrays[: self._operands], workspace.limit, self._attributes | bodies)

    def _call(self, arrays: Sequence[Any], limit: int, named: dict[str, Any]) -> list[Array]:
        try:
            check_operands(arrays)
            made = self._function(*arrays, **named)
            if type(made) is np.ndarray:  # as it nearly always is
                results = [made]
            else:
                parts = made[: len(self.outputs)] if isinstance(made, tuple | list) else [made]
                results = [np.asarray(x) if isinstance(x, np.generic) else x for x in parts]
            for i in self._rounded:  # beside a Python float, bfloat16 turns into float32
                if results[i].dtype.kind == "f":
                    results[i] = results[i].astype(ir.DataType.BFLOAT16.numpy())
            for result in results:
                if result.nbytes > limit:  # a view costs nothing only until it is copied
                    raise MemoryError
        except MemoryError as error:
            reason = f"An array needs over the bytes allowed or free; the limit is {limit:,}"
            raise rejection(self.label, arrays, MemoryError(reason)) from error
        except (ValueError, IndexError, ArithmeticError) as error:
            raise rejection(self.label, arrays, error) from error
        return results


class Body(NamedTuple):
    """A subgraph, with what it takes from the graphs around it."""

    program: "Program"
    outputs: Sequence[ir.Value]
    captured: list[Any]
    workspace: Any = None

    def __call__(self, *inputs: Any) -> list[Any]:
        return self.program.run([*inputs, *self.captured], self.workspace)


class Program:
    """Immutable, so all of a model's workers share one."""

    def __init__(
        self, given: Sequence[ir.Value], outputs: Sequence[ir.Value], steps: Sequence[Step]
    ) -> None:
        self.steps, self.steady = steps, all(step.steady for step in steps)
        slots: dict[ir.Value | None, int] = {value: i for i, value in enumerate(given)}
        last_step: dict[int, int] = {}

        def slots_of(values: Iterable[ir.Value | None]) -> list[int]:
            return [slots.setdefault(value, len(slots)) for value in values]

        wiring = [(step, slots_of(step.inputs), slots_of(step.outputs)) for step in steps]
        for position, (_, reads, writes) in enumerate(wiring):
            last_step.update(dict.fromkeys(reads + writes, position))
        results = slots_of(outputs)
        dead: list[list[int]] = [[] for _ in steps]
        for slot in last_step.keys() - set(results):
            dead[last_step[slot]].append(slot)
        self._wiring = [(*wired, done) for wired, done in zip(wiring, dead, strict=True)]
        made = {value for step in steps for value in step.outputs}
        self._initial = [None if v in made else constant(v) for v in slots][len(given) :]

        # An operator may return a view of an input or a weight; a native step never does.
        fresh = {v for step in steps if not isinstance(step, HostStep) for v in step.outputs}
        wires = [(list(step.inputs), list(step.outputs)) for step in steps]
        self._is_one_step = bool(fresh) and wires == [(list(given), list(outputs))]
        self._results = []
        for slot, value in zip(results, outputs, strict=True):
            self._results.append((slot, value in fresh))
            fresh.discard(value)

    def run(self, inputs: list[Array], workspace: Any) -> list[Array]:
        """The graph's outputs, as arrays that share memory with nothing else."""
        slots: list[Any] = inputs + self._initial
        read = slots.__getitem__
        for step, reads, writes, dead in self._wiring:
            _keep(slots, step.run([*map(read, reads)], workspace), writes, dead)
        return self._outputs(slots)

    def for_one_form(self) -> Run:
        """As a step's. For a small model, the wiring between steps would take most of the time."""
        return self.steps[0].for_one_form() if self._is_one_step else self.run

    def shortcut(self, names: Names, inputs: list[Array], workspace: Any) -> Shortcut:
        return (
            self.steps[0].shortcut(names, inputs, workspace) if self._is_one_step else no_shortcut
        )

    def run_in_steps(self, inputs: list[Array], workspace: Any) -> Steps:
        slots: list[Any] = inputs + self._initial
        for done, (step, reads, writes, dead) in enumerate(self._wiring):
            if done:
                yield done / len(self._wiring)
            inner = step.run_in_steps([slots[slot] for slot in reads], workspace)
            try:
                while True:
                    yield (done + next(inner)) / len(self._wiring)
            except StopIteration as end:
                _keep(slots, end.value, writes, dead)
        return self._outputs(slots)

    def _outputs(self, slots: list[Any]) -> list[Array]:
        return [slots[slot] if fresh else slots[slot].copy() for slot, fresh in self._results]


def _keep(slots: list[Any], results: Sequence[Array], writes: list[int], dead: list[int]) -> None:
    for position, slot in enumerate(writes):
        slots[slot] = results[position]
    for slot in dead:
        slots[slot] = None


def given_to(graph: ir.Graph) -> list[ir.Value]:
    return [*graph.inputs, *captured_values(graph)]


def interpret(graph: ir.Graph) -> Program:
    """The program that runs every node through its definition."""
    return Program(given_to(graph), list(graph.outputs), [HostStep(node) for node in graph])


def constant(value: ir.Value | None) -> Array | None:
    if value is None or value.const_value is None:
        return None
    return value.const_value.numpy()


def subgraphs(node: ir.Node) -> list[ir.Graph]:
    return [a.as_graph() for a in node.attributes.values() if a.type == ir.AttributeType.GRAPH]


def operands(node: ir.Node) -> list[ir.Value]:
    """Every value that the node reads, those that its subgraphs capture included."""
    captured = (value for graph in subgraphs(node) for value in captured_values(graph))
    return [*filter(None, node.inputs), *captured]


def captured_values(graph: ir.Graph) -> list[ir.Value]:
    """The values, other than constants, that a subgraph takes from the graphs around it."""
    own = {*graph.inputs, *(value for node in graph for value in node.outputs)}
    read = dict.fromkeys([*(value for node in graph for value in operands(node)), *graph.outputs])
    return [value for value in read if value not in own and value.const_value is None]


def label(node: ir.Node) -> str:
    return f"{node.op_type} node {node.name or node.outputs[0].name!r}"


def rejection(place: str, operands: Sequence[Any], error: Exception) -> InvalidInput:
    shapes = ", ".join(str(list(x.shape)) for x in operands if x is not None)
    return InvalidInput(f"{str(error).rstrip('. ')}. In {place}, given shapes {shapes}.")
