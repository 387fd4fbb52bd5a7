"""The pass that replaces each foreign node, or leaves it marked with what stands in the way."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import TypeAlias

import onnx_ir as ir

from snoek_engine.loading.contracts import declared_axes
from snoek_engine.loading.foreign.registry import NEWEST, Translation, keywords, translation
from snoek_engine.loading.foreign.writing import OPSET, Writer
from snoek_engine.loading.normalizing import Names
from snoek_engine.loading.pruning import is_used, remove, remove_unused
from snoek_engine.loading.shapes import infer_shapes
from snoek_engine.loading.sizes import follow_sizes
from snoek_engine.loading.support import OPSETS, branches_first, node_problems
from snoek_engine.loading.symbols import Symbols

Labels: TypeAlias = Mapping[str, tuple[int | str, ...]]


def translate_foreign(graph: ir.Graph) -> Labels:
    """Translate a normalized graph, and give the class labels of the outputs that have them."""
    if not any(map(translation, graph.all_nodes())):
        return {}
    _declare_default_domain(graph)
    names, labels = Names.of(graph), {}
    with _fixed_sizes_only(graph):
        symbols = Symbols(graph)
        for node in branches_first(graph):
            if (found := translation(node)) is not None:
                node.meta["problems"] = _translate(node, found, Writer(graph, node, names, symbols))
            elif not node_problems(node) and all(v.dtype for v in node.outputs):
                infer_shapes(symbols, node)
                follow_sizes(symbols, node)
    for output in graph.outputs:
        if (classes := _labels_of(output)) is not None:
            labels[str(output.name)] = classes
    remove_unused(graph)
    return labels


def _declare_default_domain(graph: ir.Graph) -> None:
    """An export of one classifier declares no default opset, or an ancient one that it ignores."""
    standard = [node for node in graph.all_nodes() if not node.domain]
    if graph.opset_imports.get("") not in OPSETS and all(n.op_type == "Identity" for n in standard):
        graph.opset_imports[""] = OPSET
        for node in standard:
            node.version = OPSET


@contextmanager
def _fixed_sizes_only(graph: ir.Graph) -> Iterator[None]:
    """Translations need ranks. The shapes derived for them are dropped, and the declared return."""
    declared = {value: value.shape for value in (*graph.inputs, *graph.outputs)}
    for value in graph.inputs:
        if (axes := declared_axes(value)) is not None:
            value.shape = ir.Shape([axis if isinstance(axis, int) else None for axis in axes])
    yield
    for value in (value for node in graph.all_nodes() for value in node.outputs):
        value.shape = None
    for value, shape in declared.items():
        value.shape = shape


def _translate(node: ir.Node, found: Translation, writer: Writer) -> list[str]:
    if node.domain and not 1 <= (node.version or 0) <= NEWEST[node.domain]:
        return [f"{node.domain} needs an opset up to {NEWEST[node.domain]}, got {node.version}"]
    problems = list(found.problems(node))
    if problems or any(value is not None and value.dtype is None for value in node.inputs):
        return problems  # an input has no type if something before it is refused
    try:
        made = found.function(writer, *found.inputs(node), **keywords(node))
        results = dict(zip(node.outputs, made if isinstance(made, tuple) else [made], strict=False))
        for position, value in enumerate(node.outputs):
            if is_used(value) and results.get(value) is None:
                raise ValueError(f"output {position} is not supported")
    except (ValueError, TypeError, OverflowError) as error:
        writer.undo()
        return [str(error)]
    for value in filter(is_used, node.outputs):
        value.replace_all_uses_with(results[value])
    remove(node)
    return []


def _labels_of(value: ir.Value | None) -> tuple[int | str, ...] | None:
    while value is not None and "labels" not in value.meta:
        node = value.producer()
        value = node.inputs[0] if node is not None and node.op_type == "Identity" else None
    return None if value is None else tuple(value.meta["labels"])
