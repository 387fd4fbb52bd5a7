"""Rewrite the standard's random operators into arithmetic around Noise and Draw.

They never run as they are, so their definitions take values of the graph and write nodes.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir
from pydantic import NonNegativeInt, PositiveInt

from snoek_engine.loading.normalizing import Names, add_constant
from snoek_engine.loading.pruning import remove, remove_unused
from snoek_engine.operators import FUSED, Array, attributes, definition
from snoek_engine.operators.registry import operator
from snoek_engine.operators.sampling import mix
from snoek_engine.program import subgraphs

RANDOM = frozenset(
    {
        *("RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike"),
        *("Bernoulli", "Multinomial"),
    }
)
BOOL, FLOAT, INT64 = ir.DataType.BOOL, ir.DataType.FLOAT, ir.DataType.INT64


def random_nodes(graph: ir.Graph) -> list[ir.Node]:
    return [node for node in graph.all_nodes() if node.op_type in RANDOM]


def number_random_nodes(graph: ir.Graph) -> None:
    """Call this before any node is dropped, so that streams do not depend on the outputs."""
    for number, node in enumerate(random_nodes(graph)):
        node.meta["number"] = number


def rewrite_sampling(graph: ir.Graph) -> None:
    """Rewrite a folded graph that has random nodes. It gains a last input, the key."""
    names = Names.of(graph)
    key = ir.val(names.unique("key"), INT64, [None, 2])
    graph.inputs.append(key)
    _rewrite(graph, graph, key, names)
    remove_unused(graph)


def _rewrite(main: ir.Graph, scope: ir.Graph, key: ir.Value, names: Names, depth: int = 1) -> None:
    for node in scope:
        for body in filter(random_nodes, subgraphs(node)):
            inner = key
            if node.op_type in ("Loop", "Scan"):
                stride = add_constant(main, np.array([mix(depth) >> 1, 0]), names.unique("stride"))
                advance = _carry_key if node.op_type == "Scan" else _count_key
                inner = advance(node, body, key, stride, names)
            _rewrite(main, body, inner, names, depth + 1)
        if node.op_type in RANDOM:
            found, (output,) = definition(node), node.outputs
            assert found is not None
            assert output.dtype is not None
            writer = Writer(main, node, key, names)
            result = found.function(*node.inputs, **attributes(node), writer=writer)
            result = writer.cast(result, output.dtype)
            output.replace_all_uses_with(result, replace_graph_outputs=True)
            remove(node)
            result.name = output.name


def _count_key(
    loop: ir.Node, body: ir.Graph, key: ir.Value, stride: ir.Value, names: Names
) -> ir.Value:
    """A key for each iteration of a Loop, from its counter."""
    offset = ir.val(names.unique("offset"), INT64, [2])
    current = ir.val(names.unique("key"), INT64, [None, 2])
    body[0].prepend(
        [
            ir.node("Mul", [body.inputs[0], stride], outputs=[offset]),
            ir.node("Add", [key, offset], outputs=[current]),
        ]
    )
    return current


def _carry_key(
    scan: ir.Node, body: ir.Graph, key: ir.Value, stride: ir.Value, names: Names
) -> ir.Value:
    """Make the key a state of the Scan, or else every step would draw the same numbers."""
    current, following, last = (ir.val(names.unique("key"), INT64, [None, 2]) for _ in range(3))
    body.inputs.insert(0, current)
    body.append(ir.node("Add", [current, stride], outputs=[following]))
    body.outputs.insert(0, following)
    outputs = [ir.val(value.name, value.dtype, value.shape) for value in scan.outputs]
    scan.prepend(
        ir.node(
            "Scan", [key, *scan.inputs], scan.attributes, outputs=[last, *outputs], name=scan.name
        )
    )
    ir.convenience.replace_all_uses_with(scan.outputs, outputs, replace_graph_outputs=True)
    scan.attributes.clear()  # the body lives on
    remove(scan)
    return current


@dataclass(frozen=True)
class Writer:
    """Writes the nodes that stand for one random node, in front of it."""

    main: ir.Graph
    node: ir.Node
    key: ir.Value
    names: Names

    def stream(self, seed: float | None) -> int:
        """The seed's 32 bits above the node's number. The generator mixes them."""
        return int(np.float32(seed or 0).view(np.uint32)) << 31 | int(self.node.meta["number"])

    def add(
        self, op_type: str, operands: list[ir.Value], dtype: ir.DataType, /, **given: int
    ) -> ir.Value:
        """A new value, with the shape of the random node's output."""
        output = ir.val(self.names.unique(op_type), dtype, self.node.outputs[0].shape)
        domain = FUSED if op_type in ("Noise", "Draw") else ""
        self.node.prepend(
            ir.node(op_type, operands, given, domain=domain, outputs=[output], name=self.node.name)
        )
        return output

    def constant(self, array: Array) -> ir.Value:
        return add_constant(self.main, array, self.names.unique("constant"))

    def cast(self, x: ir.Value, dtype: ir.DataType) -> ir.Value:
        return x if x.dtype == dtype else self.add("Cast", [x], dtype, to=int(dtype))

    def noise(
        self, seed: float | None, *, normal: int, scale: float = 1, shift: float = 0
    ) -> ir.Value:
        operands = [self.key, self._shape()]
        x = self.add("Noise", operands, FLOAT, stream=self.stream(seed), normal=normal)
        for op_type, number, neutral in (("Mul", scale, 1), ("Add", shift, 0)):
            if number != neutral:
                x = self.add(op_type, [x, self.constant(np.array(number, np.float32))], FLOAT)
        return x

    def _shape(self) -> ir.Value:
        shape, x = self.node.outputs[0].shape, self.node.inputs[:1]
        if shape is not None and shape.is_static():
            return self.constant(np.array(shape.numpy(), np.int64))
        sizes = self.add("Shape", list(filter(None, x)), INT64)
        sizes.shape = ir.Shape([None if shape is None else len(shape)])
        return sizes


# `dtype`, `shape` and the input of a Like form have already given the output its type and shape.
@operator("RandomNormal")
@operator("RandomNormalLike")
def random_normal(
    *x: ir.Value,
    writer: Writer,
    mean: float = 0.0,
    scale: float = 1.0,
    seed: float | None = None,
    dtype: int | None = None,
    shape: Sequence[NonNegativeInt] = (),
) -> ir.Value:
    return writer.noise(seed, normal=1, scale=scale, shift=mean)


@operator("RandomUniform")
@operator("RandomUniformLike")
def random_uniform(
    *x: ir.Value,
    writer: Writer,
    low: float = 0.0,
    high: float = 1.0,
    seed: float | None = None,
    dtype: int | None = None,
    shape: Sequence[NonNegativeInt] = (),
) -> ir.Value:
    return writer.noise(seed, normal=0, scale=high - low, shift=low)


@operator("Bernoulli", since=15)
def bernoulli(
    p: ir.Value, /, *, writer: Writer, seed: float | None = None, dtype: int | None = None
) -> ir.Value:
    return writer.add("Less", [writer.noise(seed, normal=0), writer.cast(p, FLOAT)], BOOL)


@operator("Multinomial", since=7)
def multinomial(
    logits: ir.Value,
    /,
    *,
    writer: Writer,
    sample_size: PositiveInt = 1,
    seed: float | None = None,
    dtype: int = int(ir.DataType.INT32),
) -> ir.Value:
    given = {"stream": writer.stream(seed), "sample_size": sample_size, "dtype": dtype}
    return writer.add("Draw", [logits, writer.key], ir.DataType(dtype), **given)
