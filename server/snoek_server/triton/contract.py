"""Give a model the contract that its config.pbtxt declares.

The graph itself is changed, so that checking, batching and every backend need know nothing of it.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx_ir as ir

from snoek_engine import Model
from snoek_engine.loading.contracts import declared_axes
from snoek_engine.loading.normalizing import Names, add_constant
from snoek_engine.loading.reading import read_model
from snoek_proto import DataType, InvalidModel, TensorInfo, TensorsInfo
from snoek_proto import messages as pb
from snoek_proto.contracts import Axis

Shape = tuple[Axis, ...]

UNSAID_MAX_BATCH_SIZE = 1024  # Triton's is 4, but its command line can raise that


class _Declared(NamedTuple):
    """One tensor. Its shapes have the batch axis, if that is implied."""

    name: str
    data_type: int
    outer: Shape  # what callers see
    inner: Shape  # what the file's graph sees


def load_as_declared(path: Path, config: pb.ModelConfig) -> Model:
    """It fills in a `max_batch_size` that the config leaves to be inferred."""
    try:
        source = read_model(path)
        if _implies_batching(config, source.graph):
            config.max_batch_size = UNSAID_MAX_BATCH_SIZE
        graph, batch = source.graph, (None,) * (config.max_batch_size > 0)
        state = config.sequence_batching.state
        inputs = [_declared(x, batch, graph.inputs) for x in config.input]
        inputs += [
            _Declared(x.input_name, x.data_type, shape := batch + _axes(x.dims), shape)
            for x in state
        ]
        outputs = [_declared(x, batch, graph.outputs) for x in config.output]
        for tensor in inputs:
            _declare_input(graph, tensor)
        if batch:
            _name_batch_axis(graph)
        if outputs:
            names = dict.fromkeys([*(x.name for x in outputs), *(x.output_name for x in state)])
            graph.outputs[:] = [_find(graph.outputs, name, "output") for name in names]
        for tensor in outputs:
            if tensor.inner != tensor.outer:
                _reshape_output(graph, tensor)
        model = Model(source)
        _check(inputs, model.inputs, "input")
        _check(outputs, model.outputs, "output")
    except InvalidModel as error:
        raise InvalidModel(f"{path}: {error}") from error.__cause__
    return model


def _implies_batching(config: pb.ModelConfig, graph: ir.Graph) -> bool:
    """Triton completes a config that lacks inputs or outputs, and then assumes a batch axis."""
    if config.max_batch_size or bool(config.input) == bool(config.output):
        return False
    shapes = {value.name: declared_axes(value) for value in (*graph.inputs, *graph.outputs)}
    for tensor in config.input or config.output:
        dims = tensor.reshape.shape if tensor.HasField("reshape") else tensor.dims
        shape = shapes.get(tensor.name)
        if not shape or isinstance(shape[0], int) or len(shape) != len(dims) + 1:
            return False
    return True


def type_name(datatype: DataType) -> str:
    return "TYPE_STRING" if datatype is DataType.BYTES else f"TYPE_{datatype}"


def _axes(dims: Sequence[int]) -> Shape:
    return tuple(None if size < 0 else size for size in dims)


def _declared(
    tensor: pb.ModelInput | pb.ModelOutput, batch: Shape, values: Sequence[ir.Value]
) -> _Declared:
    inner = outer = batch + _axes(tensor.dims)
    if tensor.HasField("reshape"):
        inner = batch + _axes(tensor.reshape.shape)
        if _count(inner) != _count(outer):
            raise InvalidModel(
                f"config.pbtxt reshapes {tensor.name!r} between {_text(outer)} and {_text(inner)}, "
                "which differ in size."
            )
    elif outer == (1,) and any(x.name == tensor.name and declared_axes(x) == () for x in values):
        inner = ()  # `dims` cannot be empty, so this is how a scalar is declared
    return _Declared(tensor.name, tensor.data_type, outer, inner)


def _count(shape: Shape) -> tuple[int, int]:
    return int(np.prod([size for size in shape if isinstance(size, int)])), shape.count(None)


def _find(values: Sequence[ir.Value], name: str, role: str) -> ir.Value:
    offered = {x.name: x for x in values if role == "output" or not x.is_initializer()}
    if name not in offered:
        raise InvalidModel(
            f"config.pbtxt has the {role} {name!r}, and the model has {list(offered)}."
        )
    return offered[name]


def _declare_input(graph: ir.Graph, tensor: _Declared) -> None:
    value = _find(graph.inputs, tensor.name, "input")
    own = _require_fit(tensor.name, tensor.inner, declared_axes(value), "input")
    if tensor.inner == tensor.outer:  # a size says more than a name, and a name more than nothing
        pairs = zip(tensor.outer, own, strict=True)
        value.shape = ir.Shape([named if size is None else size for size, named in pairs])
        return
    inner = ir.val(Names.of(graph).unique(value.name), type=value.type)
    value.replace_all_uses_with(inner)
    graph[0].prepend(_reshape(graph, value, inner, tensor.outer, tensor.inner))
    value.shape = ir.Shape(tensor.outer)


def _name_batch_axis(graph: ir.Graph) -> None:
    """One name, so that all inputs must have as many rows."""
    shapes = {x: axes for x in graph.inputs if (axes := declared_axes(x))}
    others = {axis for axes in shapes.values() for axis in axes[1:]}
    names = [axes[0] for axes in shapes.values() if isinstance(axes[0], str)]
    name = next(x for x in [*names, "batch", "batch_of_requests"] if x not in others)
    for value, axes in shapes.items():
        if not isinstance(axes[0], int):
            value.shape = ir.Shape([name, *axes[1:]])


def _reshape_output(graph: ir.Graph, tensor: _Declared) -> None:
    inner = _find(graph.outputs, tensor.name, "output")
    inner.name = Names.of(graph).unique(tensor.name)
    outer = ir.val(tensor.name, type=inner.type)
    graph.append(_reshape(graph, inner, outer, tensor.inner, tensor.outer))
    graph.outputs[graph.outputs.index(inner)] = outer


def _reshape(
    graph: ir.Graph, source: ir.Value, result: ir.Value, old: Shape, new: Shape
) -> ir.Node:
    # To Reshape, 0 is the size that this axis had, and -1 is what remains.
    sizes = [
        size if size is not None else 0 if old[: axis + 1] == new[: axis + 1] else -1
        for axis, size in enumerate(new)
    ]
    if sizes.count(-1) > 1:
        raise InvalidModel(
            f"Snoek does not support a reshape that moves two variable axes: {_text(old)} to "
            f"{_text(new)}."
        )
    target = add_constant(graph, np.array(sizes, np.int64), Names.of(graph).unique("reshape"))
    version = graph.opset_imports.setdefault("", 13)
    return ir.node("Reshape", [source, target], outputs=[result], version=version)


def _check(declared: Sequence[_Declared], contract: TensorsInfo, role: str) -> None:
    for tensor in declared:
        info: TensorInfo = contract[tensor.name]
        given = pb.ModelConfig.DataType.Name(tensor.data_type)
        if tensor.data_type and given != type_name(info.datatype):
            raise InvalidModel(
                f"config.pbtxt gives the {role} {tensor.name!r} the data_type {given}, and the "
                f"model gives it {type_name(info.datatype)}."
            )
        _require_fit(tensor.name, tensor.outer, info.shape, role)


def _require_fit(name: str, declared: Shape, own: Shape | None, role: str) -> Shape:
    if own is None:
        return declared
    if len(own) != len(declared) or any(
        isinstance(a, int) and isinstance(b, int) and a != b
        for a, b in zip(own, declared, strict=True)
    ):
        raise InvalidModel(
            f"config.pbtxt gives the {role} {name!r} the shape {_text(declared)}, and the model "
            f"gives it {_text(own)}. A max_batch_size above 0 puts an axis before dims."
        )
    return own


def _text(shape: Shape) -> list[int]:
    return [size if isinstance(size, int) else -1 for size in shape]
