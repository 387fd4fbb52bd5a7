"""How types and shapes pass into the subgraphs of If, Loop, Scan and SequenceMap, and out again."""

from contextlib import suppress
from typing import Any

import onnx_ir as ir

from snoek_engine.operators.arguments import checked_axis
from snoek_engine.operators.sequences import Container, required
from snoek_engine.program import subgraphs

COUNTER, CONDITION = ir.TensorType(ir.DataType.INT64), ir.TensorType(ir.DataType.BOOL)


def bind_types(node: ir.Node, body: ir.Graph) -> None:
    for inner, kind in zip(body.inputs, _passed(node), strict=False):
        inner.type = kind


def _passed(node: ir.Node) -> list[Any]:
    """The types that the node gives to its subgraphs."""
    types = [value and value.type for value in node.inputs]
    match node.op_type:
        case "Loop":
            return [COUNTER, CONDITION, *types[2:]]
        case "Scan":
            return types[1:] if _is_batched(node) else types
        case "SequenceMap":
            return [kind.elem_type if isinstance(kind, Container) else kind for kind in types]
        case _:
            return []


def check_bodies(node: ir.Node) -> None:
    """Raise ValueError unless the subgraphs have as many inputs and outputs as the node needs."""
    wanted = len(_passed(node)), len(node.outputs) + (node.op_type == "Loop")
    for body in subgraphs(node):
        if (len(body.inputs), len(body.outputs)) != wanted:
            raise ValueError(
                f"a subgraph needs {wanted[0]} inputs and {wanted[1]} outputs, "
                f"got {len(body.inputs)} and {len(body.outputs)}"
            )
    if not 0 <= (states := _states(node)) <= len(node.outputs):
        raise ValueError(f"the inputs leave {states} states for {len(node.outputs)} outputs")
    for side, count in zip(("input", "output"), wanted, strict=True):
        for name in (f"scan_{side}_axes", f"scan_{side}_directions"):
            if (given := node.attributes.get_ints(name)) and len(given) != count - states:
                raise ValueError(
                    f"attribute {name} needs {count - states} values, got {len(given)}"
                )


def body_types(node: ir.Node) -> list[Any]:
    """The types of the node's outputs. None stands where a node of a subgraph was refused."""
    returned = [[value.type for value in body.outputs] for body in subgraphs(node)]
    if any(None in types for types in returned):
        return [None] * len(node.outputs)
    if node.op_type == "If":
        return list(map(_either, *returned))
    passed, types, states = _passed(node), returned[0], _states(node)
    if node.op_type == "Loop":
        if types[0] != CONDITION:
            raise ValueError(f"the body's condition needs type BOOL, got {types[0]}")
        passed, types = passed[2:], types[1:]
    for before, after in zip(passed[:states], types, strict=False):
        if after not in (before, required(before)):
            raise ValueError(f"a state must keep its data type, got {before} and then {after}")
    if not all(isinstance(kind, ir.TensorType) for kind in types[states:]):
        raise ValueError("only tensors can be gathered from the iterations")
    if node.op_type == "SequenceMap":
        return [Container("seq", kind) for kind in types]
    return [*passed[:states], *types[states:]]


def _either(first: Any, second: Any) -> Any:
    if required(first) != required(second):
        raise ValueError(f"the branches need the same data type, got {first} and {second}")
    return second if first == required(first) else first


def bind_shapes(node: ir.Node, body: ir.Graph) -> None:
    """Only a Scan's states keep their shapes, which the operator enforces."""
    if node.op_type == "Loop":
        for inner in body.inputs[:2]:
            inner.shape = ir.Shape([])
    if node.op_type != "Scan" or _is_batched(node):
        return
    for inner, outer, axis in zip(body.inputs, node.inputs, _axes(node, "input"), strict=True):
        if outer is not None and outer.shape is not None:
            with suppress(ValueError):  # the node will fail with a better message when it runs
                sizes = list(outer.shape)
                if axis is not None:
                    del sizes[checked_axis(axis, len(sizes))]
                inner.shape = ir.Shape(sizes)


def body_shapes(node: ir.Node) -> list[Any]:
    """The shapes of the node's outputs, with None for a size or a rank that is unknown."""
    returned = [[value.shape for value in body.outputs] for body in subgraphs(node)]
    given = [value and value.shape for value in node.inputs]
    states = _states(node)
    if node.op_type == "If":
        return list(map(_common, *returned))
    if node.op_type == "Loop":
        # The body's own symbols stand for other sizes in each iteration.
        inner = [None if shape is None else _fixed_part(shape) for shape in returned[0][1:]]
        stacks = [None if shape is None else [None, *shape] for shape in inner[states:]]
        return [*map(_common, given[2:], inner), *stacks]
    if node.op_type != "Scan" or _is_batched(node):
        return [None] * len(node.outputs)
    shapes: list[Any] = given[:states]
    length = given[-1] and given[-1][_axes(node, "input")[-1] or 0]
    for element, axis in list(zip(returned[0], _axes(node, "output"), strict=True))[states:]:
        shapes.append(None if element is None else list(element))
        if element is not None:
            shapes[-1].insert(checked_axis(axis or 0, len(element) + 1), length)
    return shapes


def _fixed_part(shape: ir.Shape) -> list[int | None]:
    return [size if isinstance(size, int) else None for size in shape]


def _common(first: Any, second: Any) -> list[Any] | None:
    if first is None or second is None or len(first) != len(second):
        return None
    return [a if b is not None and a == b else None for a, b in zip(first, second, strict=True)]


def _is_batched(scan: ir.Node) -> bool:
    return scan.version == 8


def _states(node: ir.Node) -> int:
    if node.op_type == "Scan":
        return len(_passed(node)) - node.attributes["num_scan_inputs"].as_int()
    return len(node.inputs[2:]) if node.op_type == "Loop" else 0


def _axes(node: ir.Node, side: str) -> list[int | None]:
    """The axis of time of each input or each output. A state has none."""
    states, count = _states(node), len(node.inputs if side == "input" else node.outputs)
    axes = node.attributes.get_ints(f"scan_{side}_axes") or [0] * (count - states)
    return [*[None] * states, *axes]
