"""Contracts: what the file declares for its inputs, and what the graph gives for its outputs."""

from collections.abc import Iterable, Sequence

import onnx_ir as ir

from snoek_engine.loading.edges import adapt_inputs, adapt_outputs
from snoek_proto.contracts import MAX_RANK, MAX_TENSORS, Axis, TensorInfo, TensorsInfo
from snoek_proto.datatypes import DataType
from snoek_proto.errors import InvalidModel

# What exporters write for "any size". Two such axes need not be equal.
PLACEHOLDERS = {"", "?", "*", "-1", "none", "null", "unk", "unknown", "dynamic"}


def declared_axes(value: ir.Value) -> tuple[Axis, ...] | None:
    """The declared shape, with None for each axis whose name identifies nothing."""
    if value.shape is None:
        return None
    axes = [size if isinstance(size, int) else size.value for size in value.shape]
    return tuple(axis if _is_meaningful(axis, axes) else None for axis in axes)


def _is_meaningful(axis: Axis, axes: Sequence[Axis]) -> bool:
    if isinstance(axis, str):
        return axis.strip().lower() not in PLACEHOLDERS and axes.count(axis) == 1
    return isinstance(axis, int) and axis >= 0


def input_contract(graph: ir.Graph) -> TensorsInfo:
    """The inputs' contract. Their shapes in the graph become exactly what it enforces."""
    adapt_inputs(graph)
    contract = _contract("input", [(value, declared_axes(value)) for value in graph.inputs])
    for value, info in zip(graph.inputs, contract, strict=True):
        value.shape = None if info.shape is None else ir.Shape(map(_symbol, info.shape))
    return contract


def _symbol(axis: Axis) -> Axis:
    """Symbols are parsed as formulas, so a name such as "past + 1" has to be spelt as a word."""
    if not isinstance(axis, str) or (axis.isascii() and axis.isidentifier()):
        return axis
    return f"axis_{axis.encode().hex()}"


def output_contract(
    graph: ir.Graph, inputs: TensorsInfo, declared: Iterable[tuple[Axis, ...] | None]
) -> TensorsInfo:
    """The derived shapes. Of the declared ones, only names that promise nothing are used."""
    adapt_outputs(graph)
    names = {_symbol(a): a for info in inputs for a in info.shape or () if isinstance(a, str)}
    taken = set(names.values())
    tensors: list[tuple[ir.Value, tuple[Axis, ...] | None]] = []
    for value, hints in zip(graph.outputs, declared, strict=True):
        if value.shape is None:
            tensors.append((value, None))
            continue
        if hints is None or len(hints) != len(value.shape):
            hints = (None,) * len(value.shape)
        axes: list[Axis] = []
        for size, hint in zip(value.shape, hints, strict=True):
            if not isinstance(size, int) and isinstance(hint, str) and hint not in taken:
                taken.add(names.setdefault(size.value, hint))
            axes.append(size if isinstance(size, int) else names.get(size.value))
        tensors.append((value, tuple(axes)))
    return _contract("output", tensors)


def _contract(kind: str, tensors: list[tuple[ir.Value, tuple[Axis, ...] | None]]) -> TensorsInfo:
    if len(tensors) > MAX_TENSORS:
        raise InvalidModel(f"A model may have {MAX_TENSORS} {kind}s, got {len(tensors)}.")
    infos: dict[str, TensorInfo] = {}
    for value, shape in tensors:
        assert value.name is not None
        assert value.dtype is not None
        if value.name in infos:
            raise InvalidModel(f"Two {kind}s have the name {value.name!r}.")
        if shape is not None and len(shape) > MAX_RANK:
            raise InvalidModel(
                f"The {kind} {value.name!r} may have {MAX_RANK} axes, got {len(shape)}."
            )
        datatype = DataType.of(value.dtype.numpy())
        assert datatype is not None, "unsupported types are refused before"
        infos[value.name] = TensorInfo(name=value.name, datatype=datatype, shape=shape)
    return TensorsInfo(tuple(infos.values())).copy(read_only=True)
