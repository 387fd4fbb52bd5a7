"""Control flow. Where a backend has a device, a body may give its arrays or the host's."""

from collections.abc import Sequence
from itertools import count
from typing import Any

import numpy as np
import onnx_ir as ir
from pydantic import PositiveInt

from snoek_engine.operators.arguments import (
    Flag,
    check_shape,
    checked_axis,
    integers,
    joined,
    scalar,
)
from snoek_engine.operators.limits import count_iterations
from snoek_engine.operators.registry import Array, Subgraph, namespace, operator
from snoek_engine.operators.sequences import Rows


@operator("If")
def if_else(cond: Array, /, *, then_branch: Subgraph, else_branch: Subgraph) -> list[Any]:
    return then_branch() if scalar(cond, "cond") else else_branch()


@operator("Loop")
def loop(
    trip_count: Array | None = None, cond: Array | None = None, /, *initial: Any, body: Subgraph
) -> list[Any]:
    going = cond is None or scalar(cond, "cond")
    states, stacked = list(initial), body.outputs[1 + len(initial) :]
    rows = Rows(len(stacked))
    for number in count() if trip_count is None else range(scalar(trip_count, "M")):
        if not going:
            break
        count_iterations()
        more, *results = body(np.array(number, np.int64), np.array(True), *states)
        going, states = scalar(more, "the body's condition"), results[: len(states)]
        rows.append(results[len(states) :])
    return [*states, *map(_stack, rows.columns, stacked)]


def _stack(elements: list[Array], value: ir.Value) -> Array:
    """After no iterations, an element has the sizes that are known of it, and 0 for the others."""
    if elements:
        return joined(elements, 0, new_axis=True)
    assert value.dtype is not None
    shape = value.meta.get("declared") if value.shape is None else value.shape
    sizes = [max(size, 0) if isinstance(size, int) else 0 for size in shape or ()]
    return np.zeros([0, *sizes], value.dtype.numpy())


@operator("Scan", since=9)
def scan(
    *operands: Array,
    body: Subgraph,
    num_scan_inputs: PositiveInt,
    scan_input_axes: Sequence[int] = (),
    scan_input_directions: Sequence[Flag] = (),
    scan_output_axes: Sequence[int] = (),
    scan_output_directions: Sequence[Flag] = (),
) -> list[Array]:
    carried = len(operands) - num_scan_inputs
    sequences = [
        namespace(x).moveaxis(x, checked_axis(axis, x.ndim), 0)[::step]
        for x, axis, step in _scanned(operands[carried:], scan_input_axes, scan_input_directions)
    ]
    length, *others = lengths = [len(x) for x in sequences]
    if any(other != length for other in others):
        raise ValueError(f"the scanned axes need the same size, got {lengths}")
    if not length:  # one step over zeros finds the shapes and types of the empty outputs
        sequences = [namespace(x).zeros((1, *x.shape[1:]), x.dtype) for x in sequences]

    count_iterations(len(sequences[0]))
    states, rows = operands[:carried], Rows(len(body.outputs) - carried)
    for time in range(len(sequences[0])):
        results = body(*states, *(x[time, ...] for x in sequences))
        for position, state in enumerate(states):  # the body was folded for these shapes
            check_shape(f"state {position}", results[position], state.shape)
        states = tuple(results[:carried]) if length else states
        rows.append(results[carried:])

    stacks = [joined(elements, 0, new_axis=True)[:length] for elements in rows.columns]
    return [
        *states,
        *(
            namespace(y).moveaxis(y[::step], 0, checked_axis(axis, y.ndim))
            for y, axis, step in _scanned(stacks, scan_output_axes, scan_output_directions)
        ),
    ]


@operator("Scan", since=8)
def scan_8(
    sequence_lens: Array | None = None,
    /,
    *operands: Array,
    body: Subgraph,
    directions: Sequence[Flag] = (),
    num_scan_inputs: PositiveInt,
) -> list[Array]:
    """One scan for each item of a batch. Outputs are zero past an item's length."""
    carried, shape = len(operands) - num_scan_inputs, operands[-1].shape[:2]
    if len(shape) < 2 or not shape[0] or any(x.shape[:1] != shape[:1] for x in operands):
        raise ValueError("the inputs need the same batch axis, which must not be empty")
    count_iterations(shape[0])
    lengths = [shape[1]] * shape[0] if sequence_lens is None else integers(sequence_lens)
    if len(lengths) != shape[0] or not 0 <= min(lengths) <= max(lengths) <= shape[1]:
        raise ValueError(f"sequence_lens needs {shape[0]} values from 0 to {shape[1]}")
    rows = Rows(len(body.outputs))
    for item, length in enumerate(lengths):
        results = scan(
            *(x[item, ...] for x in operands[:carried]),
            *(x[item, :length] for x in operands[carried:]),
            body=body,
            num_scan_inputs=num_scan_inputs,
            scan_input_directions=directions,
        )
        rows.append([*results[:carried], *(_lengthened(y, shape[1]) for y in results[carried:])])
    return [joined(items, 0, new_axis=True) for items in rows.columns]


def _lengthened(y: Array, length: int) -> Array:
    return joined([y, namespace(y).zeros((length - len(y), *y.shape[1:]), y.dtype)], 0)


def _scanned(
    tensors: Sequence[Array], axes: Sequence[int], directions: Sequence[int]
) -> list[tuple[Array, int, int]]:
    """Each tensor with its axis of time, and the step along that axis."""
    zeros = [0] * len(tensors)
    steps = [-1 if backward else 1 for backward in directions or zeros]
    return list(zip(tensors, axes or zeros, steps, strict=True))
