"""Inputs and outputs whose type differs on the wire: strings, and numbers of 8 bits or fewer."""

import onnx_ir as ir

from snoek_engine.loading.normalizing import Names
from snoek_engine.operators import FUSED
from snoek_proto.datatypes import DataType


def carrier(dtype: ir.DataType) -> ir.DataType:
    """The protocol's type that holds every value of this one."""
    if DataType.of(dtype.numpy()) is not None:
        return dtype
    if dtype.is_floating_point():
        return ir.DataType.FLOAT
    return ir.DataType.INT8 if dtype.is_signed() else ir.DataType.UINT8


def adapt_inputs(graph: ir.Graph) -> None:
    for value in filter(_needs_adapting, graph.inputs):
        assert value.dtype is not None
        inner = ir.val(Names.of(graph).unique(value.name), value.dtype)
        value.replace_all_uses_with(inner)
        given = {"to": int(value.dtype)}
        graph[0].prepend(
            ir.node("Admit", [value], given, domain=FUSED, outputs=[inner], name=value.name)
        )
        value.type = ir.TensorType(carrier(value.dtype))


def adapt_outputs(graph: ir.Graph) -> None:
    for position, value in enumerate(graph.outputs):
        if _needs_adapting(value):
            assert value.dtype is not None
            outer = ir.val(value.name, carrier(value.dtype), value.shape)
            given = {"to": int(carrier(value.dtype))}
            graph.append(ir.node("Emit", [value], given, domain=FUSED, outputs=[outer]))
            graph.outputs[position] = outer
            value.name = Names.of(graph).unique(value.name)


def _needs_adapting(value: ir.Value) -> bool:
    assert value.dtype is not None
    return value.dtype == ir.DataType.STRING or carrier(value.dtype) != value.dtype
