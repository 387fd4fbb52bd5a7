"""The soak's repository, and what each of its models should answer."""

from functools import lru_cache

import numpy as np
import onnx

WIDTH, HEADS, HIDDEN, WORDS = 8, 2, 256, 50

_HEAD = """
    {0}_whole = MatMul(x, {0})
    {0}_split = Reshape({0}_whole, split)
    {0}_heads = Transpose<perm = [0, 2, {1}]>({0}_split)
"""
DENSE = f"""g (float[N, {WIDTH}] x) => (float[N, {WIDTH}] y, float generation) {{
    wide = MatMul(x, first)
    hidden = Relu(wide)
    y = MatMul(hidden, second)
    generation = Identity(number)
}}"""
TEXT = f"""g (int64[N, L] ids) => (float[N, {WIDTH}] y) <int64[1] tokens = {{1}},
    int64[4] split = {{0, 0, {HEADS}, {WIDTH // HEADS}}}, int64[3] whole = {{0, 0, {WIDTH}}}> {{
    x = Gather(words, ids)
    {"".join(_HEAD.format(*x) for x in [("query", "1, 3"), ("key", "3, 1"), ("value", "1, 3")])}
    scores = MatMul(query_heads, key_heads)
    shares = Softmax<axis = -1>(scores)
    mixed = MatMul(shares, value_heads)
    by_token = Transpose<perm = [0, 2, 1, 3]>(mixed)
    joined = Reshape(by_token, whole)
    each = MatMul(joined, out)
    y = ReduceMean<keepdims = 0>(each, tokens)
}}"""
RECURRENT = f"""g (float[N, {WIDTH}] x, float[N, {WIDTH}] h) => (float[N, {WIDTH}] y) {{
    new = MatMul(x, query)
    old = MatMul(h, key)
    both = Add(new, old)
    y = Tanh(both)
}}"""
PIPELINE = f"""
from snoek_proto import TensorsInfo

inputs, outputs = TensorsInfo(), TensorsInfo()
inputs.add("FP32", ["N", {WIDTH}], "x")
outputs.add("FP32", ["N", {WIDTH}], "y")
outputs.add("FP32", [], "generation")

def infer(inputs, models):
    return models.infer("dense", {{"x": -inputs["x"]}})
"""
STATE = 'state = {h = "y"}\n'


def _random(seed, **shapes):
    rng = np.random.default_rng(seed)
    return {
        name: rng.standard_normal(shape, np.float32) / np.float32(2 * shape[0] ** 0.5)
        for name, shape in shapes.items()
    }


_SQUARES = dict.fromkeys(["query", "key", "value", "out"], (WIDTH, WIDTH))
FIXED = _random(0, **_SQUARES) | {"words": _random(1, x=(1, WORDS, WIDTH))["x"][0] * 4}


@lru_cache(16)
def dense_weights(generation):
    weights = _random(generation, first=(WIDTH, HIDDEN), second=(HIDDEN, WIDTH))
    return weights | {"number": np.array(generation, np.float32)}


def dense(x, generation):
    weights = dense_weights(generation)
    return np.maximum(x.astype(float) @ weights["first"], 0) @ weights["second"]


def text(ids):
    x = FIXED["words"][ids].astype(float)
    query, key, value = (
        (x @ FIXED[name]).reshape(*ids.shape, HEADS, -1).swapaxes(1, 2)
        for name in ("query", "key", "value")
    )
    shares = np.exp(query @ key.mT)
    mixed = shares / shares.sum(-1, keepdims=True) @ value
    return (mixed.swapaxes(1, 2).reshape(x.shape) @ FIXED["out"]).mean(1)


def recurrent(x, h):
    return np.tanh(x.astype(float) @ FIXED["query"] + h @ FIXED["key"])


def serialized(graph, weights):
    model = onnx.parser.parse_model('<ir_version: 10, opset_import: ["" : 21]>' + graph)
    model.graph.initializer.extend(onnx.numpy_helper.from_array(x, k) for k, x in weights.items())
    return model.SerializeToString()


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)


def write_repository(folder):
    files = {
        "dense/1/model.onnx": serialized(DENSE, dense_weights(1)),
        "dense/model.toml": "versions = 1",
        "text/1/model.onnx": serialized(TEXT, FIXED),
        "recurrent/1/model.onnx": serialized(RECURRENT, FIXED),
        "recurrent/model.toml": STATE,
        "pipeline/1/model.py": PIPELINE,
    }
    for name, content in files.items():
        write(folder / name, content)
    return folder
