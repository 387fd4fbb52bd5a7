"""Bring a graph to one form, whichever exporter wrote it."""

from collections.abc import Iterable
from itertools import count
from typing import Self

import numpy as np
import onnx_ir as ir

from snoek_engine.loading.pruning import remove, remove_unused
from snoek_engine.operators import Array
from snoek_engine.program import subgraphs
from snoek_proto.errors import InvalidModel

CONSTANT_TYPES = {
    ("value_float", ir.AttributeType.FLOAT): np.float32,
    ("value_floats", ir.AttributeType.FLOATS): np.float32,
    ("value_int", ir.AttributeType.INT): np.int64,
    ("value_ints", ir.AttributeType.INTS): np.int64,
    ("value_string", ir.AttributeType.STRING): object,
    ("value_strings", ir.AttributeType.STRINGS): object,
}


def normalize(graph: ir.Graph) -> None:
    """Afterwards:

    - every constant is an initializer of the main graph, and none is an input;
    - every output of every graph comes from an Identity of its own, so that no later step has to
      ask whether a value is an output;
    - only the main graph's inputs and outputs have a declared type and shape;
    - names are unique, except that an output may have the name of the input that it repeats.
    """
    graph.outputs[:] = list(dict.fromkeys(graph.outputs))
    for scope in [graph, *graph.subgraphs()]:
        scope.inputs[:] = [value for value in scope.inputs if not value.is_initializer()]
        separate_outputs(scope)
    for node in graph.all_nodes():
        if node.op_identifier() == ("", "Loop", ""):
            _pass_scalars(node)
    remove_unused(graph)

    lift_constants(graph, graph, Names({value.name for value in (*graph.inputs, *graph.outputs)}))


def lift_constants(main: ir.Graph, graph: ir.Graph, names: "Names") -> None:
    """Make the constants of a graph and its subgraphs initializers, and tidy all other nodes."""
    for body in graph.subgraphs():
        _undeclare(body.inputs, names)
    constants: list[ir.Value] = []
    for scope in (graph, *graph.subgraphs()):
        constants += scope.initializers.values()
        scope.initializers.clear()
        for node in scope:
            if (tensor := _constant_of(node)) is not None:
                constants.append(ir.Value(name=node.outputs[0].name, const_value=tensor))
                node.outputs[0].replace_all_uses_with(constants[-1])
                remove(node)
            elif scope is not main or not any(v.is_graph_output() for v in node.outputs):
                _tidy_outputs(node, names)
    for value in constants:
        assert value.const_value is not None
        value.name = names.unique(value.name)
        if isinstance(value.const_value, ir.StringTensor):
            value.const_value = _as_text(value.const_value, value.name)
        value.type = ir.TensorType(value.const_value.dtype)
        value.shape = ir.Shape(value.const_value.shape.numpy())
        main.register_initializer(value)


class Names:
    """Hands out names that are not yet taken."""

    def __init__(self, taken: set[str | None]) -> None:
        self._taken = taken
        self._suffixes = count(1)

    @classmethod
    def of(cls, graph: ir.Graph) -> Self:
        inputs = (value for scope in (graph, *graph.subgraphs()) for value in scope.inputs)
        made = (value for node in graph.all_nodes() for value in node.outputs)
        return cls({value.name for value in (*inputs, *graph.initializers.values(), *made)})

    def unique(self, wish: str | None) -> str:
        name = wish
        while not name or name in self._taken:
            name = f"{wish or 'unused'}_{next(self._suffixes)}"
        self._taken.add(name)
        return name


def add_constant(graph: ir.Graph, array: Array, name: str) -> ir.Value:
    array = np.asarray(array, order="C").view()
    array.flags.writeable = False
    tensor = ir.Tensor(array)
    value = ir.val(name, tensor.dtype, tensor.shape, const_value=tensor)
    graph.register_initializer(value)
    return value


def separate_outputs(graph: ir.Graph) -> None:
    for position, value in enumerate(graph.outputs):
        output = ir.Value(name=value.name, type=value.type, shape=value.shape)
        output.meta["declared"] = value.shape  # all that is known after a loop of no iterations
        graph.append(ir.node("Identity", [value], outputs=[output]))
        graph.outputs[position] = output


def _pass_scalars(loop: ir.Node) -> None:
    """A body gets its counter and condition as scalars. Some exporters declare vectors of one."""
    for body in subgraphs(loop):
        for value in body.inputs[:2]:
            if value.shape is not None and len(value.shape) == 1:
                vector = ir.Value(name=value.name)
                value.replace_all_uses_with(vector)
                body[0].prepend(
                    ir.node("Unsqueeze", [value], {"axes": [0]}, outputs=[vector], version=11)
                )


def _as_text(tensor: ir.StringTensor, name: str) -> ir.TensorProtocol:
    try:
        texts = np.array([element.decode() for element in tensor.string_data()], object)
        return ir.Tensor(texts.reshape(tensor.shape.numpy()))
    except ValueError as error:
        raise InvalidModel(f"Weight {name!r} is not UTF-8 text of its shape: {error}.") from error


def _constant_of(node: ir.Node) -> ir.TensorProtocol | None:
    """The tensor of a Constant node. Sparse tensors stay, to be refused."""
    if node.op_identifier() != ("", "Constant", ""):
        return None
    if len(node.attributes) != 1 or len(node.outputs) != 1:
        return None
    (attribute,) = node.attributes.values()
    if attribute.type == ir.AttributeType.TENSOR:
        return attribute.as_tensor()
    dtype = CONSTANT_TYPES.get((attribute.name, attribute.type))
    return None if dtype is None else ir.Tensor(np.array(attribute.value, dtype))


def _tidy_outputs(node: ir.Node, names: Names) -> None:
    """Drop optional inputs and outputs that are left out at the end, and all declarations."""
    while node.inputs and node.inputs[-1] is None:
        node.resize_inputs(len(node.inputs) - 1)
    while not node.outputs[-1].name and not subgraphs(node):
        node.resize_outputs(len(node.outputs) - 1)
    _undeclare(node.outputs, names)


def _undeclare(values: Iterable[ir.Value], names: Names) -> None:
    for value in values:
        value.name, value.type, value.shape = names.unique(value.name), None, None
