"""A vectoriser's steps on strings, fused into one, still count what ONNX Runtime counts."""

import numpy as np
import onnx
import pytest
from onnx import helper

from snoek_engine import InvalidInput
from tests.engine.foreign_nodes import MICROSOFT, ML
from tests.engine.graphs import assert_close, oracle, watching, worker_of

WORDS = ["a", "bb", "cc", "Cc", "d_1", "é", "?"]


def vectoriser(rng, known=WORDS[:4], stopwords=None):
    pairs = {tuple(rng.choice(known, 2).tolist()) for _ in range(6)}
    pool = [*known, *(word for pair in sorted(pairs) for word in pair)]
    case = str(rng.choice(["LOWER", "NONE"]))
    nodes = [
        helper.make_node("Reshape", ["x", "flat"], ["f"]),
        helper.make_node(
            "StringNormalizer",
            ["f"],
            ["n"],
            case_change_action=case,
            locale="C",
            stopwords=stopwords,
        ),
        helper.make_node(
            *("Tokenizer", ["n"], ["t"]),
            domain=MICROSOFT,
            mark=0,
            mincharnum=int(rng.integers(1, 3)),
            pad_value="#",
            tokenexp="[a-zA-Z0-9_]+",
        ),
        helper.make_node("Flatten", ["t"], ["m"]),
        helper.make_node(
            *("TfIdfVectorizer", ["m"], ["y"]),
            min_gram_length=int(rng.integers(1, 3)),
            max_gram_length=2,
            max_skip_count=int(rng.integers(3)),
            mode=str(rng.choice(["TF", "IDF", "TFIDF"])),
            ngram_counts=[0, len(known)],
            ngram_indexes=list(range(len(known) + len(pairs))),
            pool_strings=pool,
            weights=rng.random(len(known) + len(pairs)).tolist(),
        ),
    ]
    x = helper.make_tensor_value_info("x", onnx.TensorProto.STRING, [None, 1])
    flat = onnx.numpy_helper.from_array(np.array([-1]), "flat")
    graph = helper.make_graph(nodes, "g", [x], [helper.make_empty_tensor_value_info("y")], [flat])
    opsets = [helper.make_opsetid("", 17), helper.make_opsetid(MICROSOFT, 1)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=10).SerializeToString()


def texts(rng):
    rows = [" ".join(rng.choice(WORDS, count)) for count in (20, 0, 1, 2, 9)]
    return {"x": np.array(rows, object)[:, None]}


@pytest.mark.parametrize("seed", range(12))
def test_counts(seed):
    rng = np.random.default_rng(seed)
    model, inputs = vectoriser(rng), texts(rng)
    with watching() as seen:
        assert_close(worker_of(model).execute_and_wait(inputs), oracle(model, inputs))
    assert seen.host == []
    for x in (np.vectorize(str.encode, [object])(inputs["x"]), inputs["x"][:0]):
        assert_close(*(worker_of(model, b).execute_and_wait(x) for b in ("cpu", "reference")))


@pytest.mark.parametrize("seed", range(6))
def test_any_bytes_and_a_vocabulary_that_no_token_can_match(seed):
    rng = np.random.default_rng(seed)
    worker, reference = (
        worker_of(model, backend)
        for model in [vectoriser(rng, ["a", "b", "ab", "a b", "b ", "", "é", "a\n"])]
        for backend in ("cpu", "reference")
    )
    for letters in ("ab ", "aAb  \n\t\0", "ab é\x85\n", "a"):
        rows = ["".join(letters[i] for i in rng.integers(len(letters), size=n)) for n in range(60)]
        x = np.array(rows, object)[:, None]
        assert_close(worker.execute_and_wait(x), reference.execute_and_wait(x), 0)


@pytest.mark.parametrize("changed", [{"known": ["a", "#"]}, {"stopwords": [""]}])
def test_padding_that_counts_and_rows_that_are_dropped(changed):
    rng = np.random.default_rng(1)
    model, inputs = vectoriser(rng, **changed), texts(rng)
    assert_close(*(worker_of(model, b).execute_and_wait(inputs) for b in ("cpu", "reference")))


@pytest.mark.parametrize(
    ("element", "message"),
    [(3, "needs strings"), (b"\xff", "utf-8"), ("a " * 2**16, "the limit")],
    ids=["number", "bytes", "long"],
)
def test_bad_texts_are_refused(element, message):
    worker = worker_of(vectoriser(np.random.default_rng(0)), memory_limit=2**20)
    with pytest.raises(InvalidInput, match=message):
        worker.execute_and_wait(np.array([[element]], object))


def test_only_the_chosen_column_must_hold_categories():
    encoder = {"cats_strings": ["a", "é"], "zeros": 0, "domain": ML}
    nodes = [
        helper.make_node("Gather", ["x", "second"], ["g"], axis=1),
        helper.make_node("OneHotEncoder", ["g"], ["y"], **encoder),
    ]
    x = helper.make_tensor_value_info("x", onnx.TensorProto.STRING, [None, 2])
    second = onnx.numpy_helper.from_array(np.array([1]), "second")
    graph = helper.make_graph(nodes, "g", [x], [helper.make_empty_tensor_value_info("y")], [second])
    opsets = [helper.make_opsetid("", 17), helper.make_opsetid(ML, 1)]
    worker = worker_of(helper.make_model(graph, opset_imports=opsets).SerializeToString())
    with watching() as seen:
        y = worker.execute_and_wait(np.array([["?", "é".encode()], ["?", "a"]], object))["y"]
    assert (y.tolist(), seen.host) == ([[[0, 1]], [[1, 0]]], ["Categories"])
    with pytest.raises(InvalidInput, match="'b' is not one of the categories"):
        worker.execute_and_wait(np.array([["?", b"b"]], object))
