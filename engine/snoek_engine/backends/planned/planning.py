"""Plans a segment for concrete shapes, in one pass. Arithmetic on sizes never reaches the tape."""

import struct
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Protocol

import numpy as np
import onnx_ir as ir

from snoek_engine.backends.planned.arena import Arena, NoKernel, OverLimit
from snoek_engine.backends.planned.lowering import Lowered
from snoek_engine.backends.planned.recalling import kind_of, recall
from snoek_engine.backends.planned.views import Shape, View, dense_strides, shape_only
from snoek_engine.operators import Array
from snoek_engine.operators.registry import operand
from snoek_engine.program import HostStep, constant
from snoek_proto import InvalidInput

MAX_SIZES = 64  # values in a constant that takes part in arithmetic on sizes

Form = tuple[Shape, np.dtype[Any], bytes | None]  # the bytes are there if they are read as sizes


@dataclass(frozen=True)
class Member:
    """A node of a segment."""

    node: ir.Node
    step: HostStep
    lowered: Lowered | None  # None for arithmetic on sizes, which `step` does while planning
    measures: bool  # it reads only its operand's shape

    @property
    def unrolled(self) -> bool:
        return self.lowered is not None and bool(self.step.bodies)

    @cached_property
    def measured(self) -> ir.Value:
        return operand(self.node)

    @cached_property
    def kind(self) -> str:
        return kind_of(self.node)

    @property
    def tensors(self) -> list[ir.Value]:
        """What its kernels read."""
        return [] if self.lowered is None else list(filter(None, self.lowered.tensors))

    @property
    def sizes(self) -> list[ir.Value]:
        """What must be known to plan it."""
        read = self.step.inputs if self.lowered is None else self.lowered.sizes
        return [] if self.measures else list(filter(None, read))


class Stored(Protocol):
    """A constant in a backend's memory."""

    @property
    def shape(self) -> Shape: ...
    @property
    def dtype(self) -> np.dtype[Any]: ...
    @property
    def address(self) -> int: ...


class Store(Protocol):
    def shared(self, value: ir.Value) -> Stored: ...


def _made_by(members: Sequence[Member]) -> list[ir.Value]:
    return [value for member in members for value in member.step.outputs]


class Planner(ABC):
    def __init__(
        self,
        members: Sequence[Member],
        inputs: Sequence[ir.Value],
        outputs: Sequence[ir.Value],
        weights: Store,
    ) -> None:
        self.members, self.inputs, self.outputs = members, inputs, outputs
        self._weights = weights  # plans point into them
        self.last_use = {v: i for i, member in enumerate(members) for v in member.tensors}
        self.last_use |= dict.fromkeys(outputs, len(members))
        self._stored = {v: weights.shared(v) for v in self.last_use if v.const_value is not None}
        self.dtypes = {v: v.dtype and v.dtype.numpy() for v in (*inputs, *_made_by(members))}
        self.sizes = {value for member in members for value in member.sizes}
        self.known = {v: c for v in self.sizes if (c := constant(v)) is not None}

    @cached_property
    def constants(self) -> dict[ir.Value, View]:
        """Not made earlier, because weights have no address until all of them are known."""
        return {
            value: View(None, x.address, x.shape, dense_strides(x.shape), x.dtype)
            for value, x in self._stored.items()
        }

    @abstractmethod
    def plan(self, terms: Any, *forms: Form) -> Any:
        """A plan on a workspace's terms. None where the shapes are wrong, or have no kernel."""

    def inline(
        self, tape: Arena, views: Mapping[ir.Value, View], sizes: Mapping[ir.Value, Array]
    ) -> dict[ir.Value, View]:
        """Record the nodes on another segment's tape, and say where the outputs are."""
        values = Values(tape, self)
        values.adopt(views, sizes)
        values.compute_all(self.members)
        return {value: values._view(value) for value in self.outputs}

    def _trace(
        self, values: "Values", forms: Sequence[Form]
    ) -> tuple[list[View | None], list[View | Array]] | None:
        """Record every node, and say where the inputs go and the outputs are."""
        try:
            inputs = [values.receive(v, form) for v, form in zip(self.inputs, forms, strict=True)]
            values.compute_all(self.members)
            return inputs, [values.export(value) for value in self.outputs]
        except OverLimit as error:
            shapes = ", ".join(str(list(form[0])) for form in forms)
            raise InvalidInput(f"A run on shapes {shapes} {error}.") from None
        except (ValueError, IndexError, struct.error):
            return None


class Values:
    """Where each value is, or what it is, at one point of planning."""

    def __init__(self, tape: Arena, planner: Planner) -> None:
        self._tape, self._known = tape, dict(planner.known)
        self._constants, self._last_use = planner.constants, planner.last_use
        self._dtypes = planner.dtypes
        self._views: dict[ir.Value, View] = {}
        self._shapes: dict[ir.Value, Shape] = {}

    def receive(self, value: ir.Value, form: Form) -> View | None:
        shape, dtype, content = form
        self._shapes[value] = shape
        if content is not None:
            self._known[value] = np.frombuffer(content, dtype).reshape(shape)
        if value in self._last_use:
            self._place(value, self._tape.new(shape, dtype=dtype))
        return self._views.get(value)

    def adopt(self, views: Mapping[ir.Value, View], sizes: Mapping[ir.Value, Array]) -> None:
        """Take inputs that are on the tape already."""
        self._known |= sizes
        for value, view in views.items():
            self._place(value, view)

    def compute_all(self, members: Sequence[Member], start: int = 0) -> None:
        for position, member in enumerate(members, start):
            if member.lowered is None:
                self._compute_sizes(member)
            else:
                self._compute(member.step, member.lowered)
                self._tape.release(position)

    def _compute(self, step: HostStep, lowered: Lowered) -> None:
        operands: list[View | Array | None] = []
        is_empty = False
        for value in lowered.tensors:
            view = None if value is None else self._views.get(value) or self._view(value)
            is_empty |= view is not None and 0 in view.shape
            operands.append(view)
        operands += map(self._known_or_absent, lowered.sizes)
        if lowered.takes_empty or not is_empty:
            made = lowered.plan(self._tape, *operands)
        else:
            made = self._empty_results(step)
        if isinstance(made, View):
            [value] = step.outputs
            self._place(value, made)
        else:
            for value, view in zip(step.outputs, made, strict=True):
                self._place(value, view)

    def _known_or_absent(self, value: ir.Value | None) -> Array | None:
        return None if value is None else self._known[value]

    def _compute_sizes(self, member: Member) -> None:
        for value, array in zip(member.step.outputs, self._sizes_of(member), strict=True):
            self._known[value], self._shapes[value] = array, array.shape

    def _sizes_of(self, member: Member) -> list[Array]:
        step = member.step
        if member.measures:
            shape = self._shapes[member.measured]
            return recall((member.kind, shape), (), lambda: step.evaluate([shape_only(shape)]))
        arrays = [*map(self._known_or_absent, step.inputs)]
        return recall(member.kind, arrays, lambda: step.evaluate(arrays))

    def _empty_results(self, step: HostStep) -> list[View]:
        """An empty operand mostly gives empty results, whose shapes its definition knows."""

        def stand_in(value: ir.Value) -> Array:
            assert value.dtype is not None
            if value.const_value is not None and value.const_value.size <= MAX_SIZES:
                return value.const_value.numpy()  # a lowering may have read it as a size
            shape = (
                self._shapes[value]
                if value.const_value is None
                else value.const_value.shape.numpy()
            )
            return np.broadcast_to(np.zeros((), value.dtype.numpy()), shape)

        arrays = [v and (self._known[v] if v in self._known else stand_in(v)) for v in step.inputs]
        results = step.run(arrays, self._tape)
        if any(array.size for array in results):
            raise NoKernel("an operand is empty")
        return [self._tape.new(array.shape, dtype=array.dtype) for array in results]

    def export(self, value: ir.Value) -> View | Array:
        view = self._views.get(value)
        if view is None:
            return self._known[value]
        if view.size == 0:
            return np.empty(view.shape, view.dtype)
        if view.buffer is None:
            return self._tape.copy(view, self._tape.new(view.shape, dtype=view.dtype))
        return self._tape.dense(view)

    def _place(self, value: ir.Value, view: View) -> None:
        if (dtype := self._dtypes[value]) is None or view.dtype != dtype:
            raise NoKernel("the kernels were chosen for another type")
        self._views[value], self._shapes[value] = view, view.shape
        if (buffer := view.buffer) and (use := self._last_use.get(value, 0)) > buffer.last_use:
            buffer.last_use = use

    def _view(self, value: ir.Value) -> View:
        if value in self._views:
            return self._views[value]
        if value in self._constants:
            return self._constants[value]
        return self._tape.constant(self._known[value])
