"""What a model file holds, before anything is simplified."""

from collections import Counter
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import onnx_ir as ir


class Summary(NamedTuple):
    producer: str
    opsets: Mapping[str, int]  # of the domains that its nodes use
    operators: Mapping[str, int]  # how many nodes of each, the commonest first
    weights: int
    nbytes: int  # of the weights


def summarize(model: ir.Model) -> Summary:
    nodes, sizes = list(model.graph.all_nodes()), list(_weights(model.graph))
    domains = {node.domain for node in nodes}
    names = Counter(f"{node.domain}.{node.op_type}".lstrip(".") for node in nodes)
    return Summary(
        f"{model.producer_name or ''} {model.producer_version or ''}".strip(),
        {domain: opset for domain, opset in model.opset_imports.items() if domain in domains},
        dict(names.most_common()),
        sum(count for count, _ in sizes),
        sum(size for _, size in sizes),
    )


def _weights(graph: ir.Graph) -> Iterator[tuple[int, int]]:
    scopes = graph, *graph.subgraphs()
    tensors = [value.const_value for scope in scopes for value in scope.initializers.values()]
    for attribute in (a for node in graph.all_nodes() for a in node.attributes.values()):
        if attribute.type == ir.AttributeType.TENSOR:
            tensors.append(attribute.value)
        elif attribute.type == ir.AttributeType.FLOATS:  # where `ai.onnx.ml` keeps its weights
            yield len(attribute.value), 4 * len(attribute.value)
    for tensor in tensors:
        if tensor is not None and tensor.dtype != ir.DataType.STRING:
            yield tensor.size, tensor.nbytes
