"""Shortens the work on strings around a classical model, which has to be done in Python."""

from contextlib import suppress

import onnx_ir as ir

from snoek_engine.operators import FUSED, attributes
from snoek_engine.operators.arguments import each
from snoek_engine.operators.grams import Grams
from snoek_engine.operators.ml.tokens import Splitter
from snoek_engine.program import constant
from snoek_engine.rewrites.editing import inputs, insert, made_by, rank, substitute


def fuse_texts(graph: ir.Graph) -> None:
    rules = {"Emit": _encoded_labels, "Lookup": _categories, "TfIdfVectorizer": _counted_words}
    for node in list(graph.all_nodes()):
        rule = rules.get(node.op_type)
        with suppress(ValueError, MemoryError):  # a run will report what is wrong
            if rule and node.graph and (result := rule(node)):
                substitute(node, result)


def _encoded_labels(node: ir.Node) -> ir.Value | None:
    """Labels are encoded once, before they are chosen."""
    gather = made_by(node.inputs[0], "Gather")
    labels = constant(gather.inputs[0]) if gather else None
    if gather is None or labels is None or labels.dtype != object:
        return None
    tensor = ir.Tensor(each(str.encode, labels), ir.DataType.STRING)
    encoded = ir.Value(const_value=tensor, type=ir.TensorType(tensor.dtype), shape=tensor.shape)
    return insert(node, "Gather", [encoded, gather.inputs[1]], **attributes(gather))


def _counted_words(node: ir.Node) -> ir.Value | None:
    """TfIdfVectorizer(Tokens(texts)), with no padded matrix of tokens between the two."""
    x = inputs(node)[0]
    if (flatten := made_by(x, "Flatten")) and attributes(flatten)["axis"] == 1:
        x = inputs(flatten)[0]
    if (tokens := made_by(x, "Tokens")) is None or rank(x) != 2:
        return None
    (x,), given, grams = inputs(tokens), attributes(tokens), Grams(**attributes(node))
    if given["padding"] in grams.words:
        return None
    case = None
    if (normalizer := made_by(x, "StringNormalizer")) and not attributes(normalizer)["stopwords"]:
        (x,), case = inputs(normalizer), attributes(normalizer)["case_change_action"]
    reshape = made_by(x, "Reshape")
    shape = constant(inputs(reshape, 2)[1]) if reshape else None
    if reshape and shape is not None and shape.tolist() == [-1]:
        x = inputs(reshape)[0]
    if admit := made_by(x, "Admit"):
        x = inputs(admit)[0]
    split = Splitter(given["pattern"], given["least"], case or "NONE")
    return insert(node, "CountWords", [x], FUSED, split=split, grams=grams, least_rows=bool(case))


def _categories(node: ir.Node) -> ir.Value | None:
    """Lookup(Gather(Admit(x))), or the same with no Gather, as skl2onnx encodes a column."""
    x, given = inputs(node)[0], attributes(node)
    if gather := made_by(x, "Gather"):
        x, given["axis"] = gather.inputs[0], attributes(gather)["axis"]
    admit = made_by(x, "Admit")
    if admit is None or x.dtype != ir.DataType.STRING:
        return None
    return insert(
        node, "Categories", [admit.inputs[0], gather.inputs[1] if gather else None], FUSED, **given
    )
