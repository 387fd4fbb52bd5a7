"""Check every node against the standard and our operators, and derive every data type."""

import reprlib
from collections.abc import Iterator
from functools import cache
from typing import Any, get_args, get_origin

import onnx
import onnx_ir as ir
from onnx.defs import OpSchema
from pydantic import TypeAdapter, ValidationError

from snoek_engine.loading.bodies import bind_types, body_types, check_bodies
from snoek_engine.loading.functions import FUNCTIONS, expand
from snoek_engine.loading.normalizing import Names
from snoek_engine.loading.sampling import random_nodes
from snoek_engine.loading.types import TYPES, derive_types
from snoek_engine.operators.registry import (
    Array,
    Operator,
    Subgraph,
    definition,
    operand,
    snake_case,
)
from snoek_engine.operators.sequences import Container
from snoek_engine.program import label, subgraphs
from snoek_proto.errors import InvalidModel

# The newest opset whose changes the operators follow, if the installed onnx knows it too.
OPSETS = range(7, min(29, onnx.defs.onnx_opset_version()) + 1)
NODES_NAMED = 3  # for each problem
ONLY_TENSORS = "inputs and outputs must be tensors of a declared data type"


def check_support(graph: ir.Graph) -> None:
    """Give every value its data type, or raise InvalidModel with all that stands in the way.

    Operators that the standard defines as functions are replaced by their bodies.
    """
    opset = graph.opset_imports.get("")
    problems: dict[str, list[str]] = {}
    if opset is not None and opset not in OPSETS:
        problem = f"opset {opset} is not supported, only {OPSETS[0]} to {OPSETS[-1]}"
        problems[problem] = []
    for kind, values in (("input", graph.inputs), ("weight", graph.initializers.values())):
        for value in values:
            if value.dtype not in TYPES:
                problem = (
                    f"data type {value.dtype} is not supported" if value.dtype else ONLY_TENSORS
                )
                problems.setdefault(problem, []).append(f"{kind} {value.name!r}")
                value.type = None  # or each node that reads it would complain again
    names = Names.of(graph)
    for node in branches_first(graph):
        for problem in node_problems(node) or _expansion_problems(graph, node, names):
            problems.setdefault(problem, []).append(label(node))
    for value in graph.outputs:
        if isinstance(value.type, Container):
            problems.setdefault(ONLY_TENSORS, []).append(f"output {value.name!r}")
    if problems:
        lines = [f"{problem}{_places(places)}" for problem, places in problems.items()]
        if len(lines) == 1:
            raise InvalidModel(f"The model cannot be run: {lines[0]}.")
        raise InvalidModel("\n- ".join(["The model cannot be run:", *lines]))


def _places(places: list[str]) -> str:
    more = f" and {len(places) - NODES_NAMED} more" if len(places) > NODES_NAMED else ""
    return f" ({', '.join(places[:NODES_NAMED])}{more})" if places else ""


def branches_first(graph: ir.Graph) -> Iterator[ir.Node]:
    """The nodes in an order in which types can be derived."""
    for node in graph:
        for branch in subgraphs(node):
            bind_types(node, branch)
            yield from branches_first(branch)
        yield node


def node_problems(node: ir.Node) -> list[str]:
    """Why the node cannot be run. If it can, and its inputs have types, its outputs get theirs."""
    if (judged := node.meta.get("problems")) is not None:
        return list(judged)  # a foreign node's translation has judged it, and typed its outputs
    for value in node.outputs:
        value.type = None
    found = definition(node)
    if node.op_type == "Constant" and not node.domain:
        return ["a constant must be one dense tensor"]
    if node.domain or (found is None and node.op_type not in FUNCTIONS):
        name = f"{node.domain}.{node.op_type}" if node.domain else node.op_type
        return [f"operator {name} is not supported"]
    if node.version is None:
        if node.op_type != "Identity" or not node.outputs[0].is_graph_output():
            return ["no opset of the default domain is declared"]
        node.outputs[0].type = operand(node).type  # it is an output's Identity
    if node.version is None or node.version not in OPSETS:
        return []
    if (schema := _schema(node.op_type, node.version)) is None:
        return [f"operator {node.op_type} is not part of opset {node.version}"]
    problems = [*_attribute_problems(node, schema, found), *_count_problems(node, schema, found)]
    if node.op_type == "Dropout" and any(map(_may_be_true, node.inputs[2:])):
        problems.append("training mode is not supported")
    shares_one_key = node.op_type == "SequenceMap" or (node.op_type, node.version) == ("Scan", 8)
    if shares_one_key and any(map(random_nodes, subgraphs(node))):
        problems.append("random operators are not supported in this body")
    if problems:
        return problems
    try:
        if subgraphs(node):
            check_bodies(node)
        derive_types(
            node, schema, body_types if subgraphs(node) else found.types if found else None
        )
    except ValueError as error:
        return [str(error)]
    return []


def _expansion_problems(main: ir.Graph, node: ir.Node, names: Names) -> list[str]:
    if node.domain or node.op_type not in FUNCTIONS or node.outputs[0].type is None:
        return []
    try:
        expand(main, node, _schema(node.op_type, node.version), names)
    except ValueError as error:
        return [str(error)]
    return []


def _may_be_true(value: ir.Value | None) -> bool:
    return value is not None and (
        value.const_value is None or bool(value.const_value.numpy().any())
    )


@cache
def _schema(op_type: str, opset: int) -> Any:
    return onnx.defs.get_schema(op_type, opset) if onnx.defs.has(op_type, opset) else None


@cache
def _validator(op_type: str, operator: Operator | None, name: str) -> TypeAdapter[Any] | None:
    """What checks an attribute's value. None if the operator has no such attribute."""
    if operator is None:
        return TypeAdapter(FUNCTIONS[op_type].get(name, Any))
    if (parameter := operator.signature.parameters.get(snake_case(name))) is None:
        return None
    is_plain = parameter.kind is parameter.KEYWORD_ONLY and not {Array, Subgraph} & {
        parameter.annotation,
        *get_args(parameter.annotation),
    }
    return TypeAdapter(parameter.annotation if is_plain else Any)


def _attribute_problems(
    node: ir.Node, schema: OpSchema, operator: Operator | None
) -> Iterator[str]:
    standard = schema.attributes
    for name, expected in standard.items():
        if expected.required and name not in node.attributes:
            yield f"attribute {name} is missing"
    for name, attribute in node.attributes.items():
        validator = _validator(node.op_type, operator, name) if name in standard else None
        if validator is None:
            yield f"attribute {name} is not supported in opset {node.version}"
        elif attribute.type != (kind := ir.AttributeType(standard[name].type)):  # type: ignore[arg-type]
            yield f"attribute {name} needs type {kind}, got {attribute.type}"
        else:
            try:
                validator.validate_python(attribute.value, strict=True)
            except ValidationError as error:
                wanted = error.errors()[0]["msg"].replace("Input", "it", 1)
                yield f"attribute {name}={reprlib.repr(attribute.value)} is not supported; {wanted}"


def _count_problems(node: ir.Node, schema: OpSchema, operator: Operator | None) -> Iterator[str]:
    gives_one = operator and get_origin(operator.signature.return_annotation) not in (list, tuple)
    formals = schema.inputs
    optional = [formal.option == OpSchema.FormalParameterOption.Optional for formal in formals]
    least = 0 if all(optional[: schema.min_input]) else schema.min_input
    for kind, count, low, high in (
        ("inputs", len(node.inputs), least, schema.max_input),
        ("outputs", len(node.outputs), schema.min_output, 1 if gives_one else schema.max_output),
    ):
        if not low <= count <= high:
            bound = f"at least {low}" if count < low else f"at most {high}"
            yield f"the number of {kind} must be {bound}, got {count}"
            return
    for position, value in enumerate(node.inputs):
        if value is None and not _may_be_left_out(position, optional, operator):
            yield f"input {position} is required"


def _may_be_left_out(position: int, optional: list[bool], operator: Operator | None) -> bool:
    """Exporters leave out some that only later opsets make optional, such as Resize's `roi`."""
    if operator is None:
        return optional[position]
    parameters = list(operator.signature.parameters.values())
    return parameters[min(position, len(parameters) - 1)].default is None
