"""Derive the type of each output from those of the inputs, by the standard's schemas."""

import re
from typing import Any

import onnx_ir as ir
from onnx.defs import OpSchema

from snoek_engine.operators.registry import Rule

TYPES = frozenset(ir.DataType) - {
    *(ir.DataType.UNDEFINED, ir.DataType.COMPLEX64, ir.DataType.COMPLEX128)
}
TYPE_ATTRIBUTES = ("to", "dtype", "output_dtype", "output_datatype", "output_type")


def derive_types(node: ir.Node, schema: OpSchema, rule: Rule | None) -> None:
    """Raises ValueError for types that do not fit. Does nothing after a node that was refused."""
    if any(value is not None and value.type is None for value in node.inputs):
        return
    bound = _bind_inputs(node, schema)
    stated = None if rule is None else rule(node)
    for position, value in enumerate(node.outputs):
        formal = schema.outputs[min(position, len(schema.outputs) - 1)]
        kind = stated[position] if stated else _output_type(node, schema, formal, bound)
        if isinstance(kind, ir.DataType):
            kind = ir.TensorType(kind)
        if kind is not None and not _is_allowed(kind, formal):
            raise ValueError(f"data type {kind} is not supported")
        value.type = kind


def _bind_inputs(node: ir.Node, schema: OpSchema) -> dict[str, Any]:
    """What each of the schema's type variables stands for."""
    bound: dict[str, Any] = {}
    formals = schema.inputs
    for position, value in enumerate(node.inputs):
        if value is None:
            continue
        formal = formals[min(position, len(formals) - 1)]
        if not _is_allowed(value.type, formal):
            names = sorted(re.sub(r"tensor\((\w+)\)", r"\1", name).upper() for name in formal.types)
            raise ValueError(
                f"input {formal.name} needs one of the types {', '.join(names)}, got {value.type}"
            )
        first = bound.setdefault(formal.type_str, value.type)
        if first != value.type and formal.is_homogeneous:
            raise ValueError(f"the inputs need the same data type, got {first} and {value.type}")
    return bound


def _output_type(
    node: ir.Node, schema: OpSchema, formal: OpSchema.FormalParameter, bound: dict[str, Any]
) -> Any:
    if formal.type_str in bound:
        return bound[formal.type_str]
    if len(names := formal.types) == 1:
        return ir.DataType[names.pop().removeprefix("tensor(").removesuffix(")").upper()]
    for name in TYPE_ATTRIBUTES:
        if name in schema.attributes:
            code = node.attributes.get_int(name, schema.attributes[name].default_value.i)
            if code or name in node.attributes:
                return ir.DataType(code if code in list(ir.DataType) else 0)
    return node.inputs[0].type if node.inputs and node.inputs[0] else ir.DataType.UNDEFINED


def _is_allowed(kind: Any, formal: OpSchema.FormalParameter) -> bool:
    """A value may stand where an optional one is wanted."""
    name, innermost = _spelling(kind), kind
    while not isinstance(innermost, ir.DataType):
        innermost = innermost.elem_type
    return innermost in TYPES and not formal.types.isdisjoint([name, f"optional({name})"])


def _spelling(kind: Any) -> str:
    if isinstance(kind, ir.TensorType):
        return f"tensor({kind.dtype.name.lower()})"
    return f"{kind.kind}({_spelling(kind.elem_type)})"
