"""Replaces each run of elementwise nodes by one node, which becomes one kernel."""

from collections.abc import Callable, Sequence
from functools import partial

import onnx_ir as ir

from snoek_engine.backends.cuda.expressions import C_TYPES, expression, macros
from snoek_engine.backends.planned.staging import size_values
from snoek_engine.loading.pruning import remove
from snoek_engine.operators import FUSED, Array, attributes, definition
from snoek_engine.operators.registry import operator
from snoek_engine.rewrites.editing import hand_over

MOST_NODES = 12  # each may bring two operands, and a kernel's arguments must fit in 4 KiB

Link = tuple[
    Callable[..., Array], list[int | None]
]  # a node, and which of the values so far it reads


@operator("Chain", domain=FUSED)
def chain(*values: Array, links: Sequence[Link], macros: object) -> Array:
    made = list(values)
    for function, reads in links:
        made.append(function(*(None if i is None else made[i] for i in reads)))
    return made[-1]


def fuse_chains(graph: ir.Graph) -> None:
    for scope in (graph, *graph.subgraphs()):
        sizes = size_values(scope)
        free = {n: i for i, n in enumerate(scope) if n.outputs[0] not in sizes and expression(n)}
        while free:
            last, position = free.popitem()
            nodes = _grow(last, free) | {last: position}
            _replace(sorted(nodes, key=nodes.__getitem__))


def _grow(last: ir.Node, free: dict[ir.Node, int]) -> dict[ir.Node, int]:
    """Take from `free` the nodes whose results nothing but the chain reads."""
    taken: dict[ir.Node, int] = {}
    waiting = list(last.predecessors())
    while waiting and len(taken) + 1 < MOST_NODES:
        node = waiting.pop()
        if node not in free or node.outputs[0].is_graph_output():
            continue
        if all(user is last or user in taken for user in node.successors()):
            taken[node] = free.pop(node)
            waiting += node.predecessors()
    return taken


def _replace(nodes: list[ir.Node]) -> None:
    made, last = [node.outputs[0] for node in nodes], nodes[-1]
    codes = [code for node in nodes if (code := expression(node))]
    # Bounds and the like are part of the code. They come last, for the definition alone.
    read = list(dict.fromkeys(v for _, operands in codes for v in operands if v not in made))
    given = list(
        dict.fromkeys([*read, *(v for n in nodes for v in n.inputs if v and v not in made)])
    )
    names = {value: f"v{i}" for i, value in enumerate([*read, *made])}
    body = "".join(
        f"const {_type(result)} {names[result]} = {code.format(*(names[v] for v in operands))}; "
        for result, (code, operands) in zip(made, codes, strict=True)
    )
    kernel = macros(f"{body}return {names[made[-1]]};", [*map(_type, read)], _type(made[-1]))
    places = {value: i for i, value in enumerate([*given, *made])}
    links = [(_function(node), [v and places[v] for v in node.inputs]) for node in nodes]
    held = {"links": links, "macros": kernel}
    named = [ir.Attr(name, ir.AttributeType.UNDEFINED, x) for name, x in held.items()]
    fused = ir.Node(FUSED, "Chain", given, named, name=last.name or made[-1].name)
    last.prepend(fused)
    hand_over(made[-1], fused.outputs[0])
    for node in reversed(nodes):
        remove(node)


def _function(node: ir.Node) -> Callable[..., Array]:
    found = definition(node)
    assert found is not None
    return partial(found.function, **attributes(node))


def _type(value: ir.Value) -> str:
    assert value.dtype is not None
    return C_TYPES[value.dtype]
