"""Damages model files, then loads and runs them. Each may be refused or answered, and no more.

python -m tests.engine.fuzzing FIRST_SEED END_SEED [MODEL_FILE]...
"""

import faulthandler
import logging
import struct
import sys
import traceback
from collections import Counter
from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper

from snoek_engine import InvalidInput, InvalidModel, WorkerConfig, create_worker, load_model
from snoek_engine.barracuda.parsing import is_barracuda
from snoek_engine.samples import sample_inputs
from tests.engine.graphs import ints, model_of, normal
from tests.engine.nn_files import counter, layer, nn_file
from tests.engine.test_barracuda import LAYERS, X

CONFIG = WorkerConfig(threads=1, memory_limit=2**25, loop_limit=4096)
INTEGERS = [0, 0, 1, 1, -1, -1, 2, 3, -2, 5, 7, 64, 1000, 2**31 - 1, -(2**31), 2**32, 2**63 - 1]
REALS = [0.0, -0.0, -1.0, 0.5, 1e-40, 3e38, np.inf, -np.inf, np.nan]
WORDS = [b"", b"SAME_UPPER", b"VALID", b"LEAF", b"BRANCH_EQ", b"reverse", b"reflect", b"\xff"]
PATIENCE = 120  # seconds for one case

FOREST = """y = ai.onnx.ml.TreeEnsembleRegressor<n_targets = 2, nodes_treeids = [0, 0, 0, 1],
    nodes_nodeids = [0, 1, 2, 0], nodes_featureids = [3, 0, 0, 0], nodes_values = [0.5, 0, 0, 0],
    nodes_modes = ["BRANCH_LEQ", "LEAF", "LEAF", "LEAF"], nodes_truenodeids = [1, 0, 0, 0],
    nodes_falsenodeids = [2, 0, 0, 0], target_treeids = [0, 0, 1], target_nodeids = [1, 2, 0],
    target_ids = [0, 1, 1], target_weights = [1.0, 2.0, 3.0]>(x)"""
GRAPHS = {
    FOREST: (9, 4),
    """c = Conv<pads = [1, 1, 1, 1], strides = [1, 1]>(x, k, b) r = Relu(c)
    d = Conv<group = 4, dilations = [1, 2]>(r, dk) t = ConvTranspose<strides = [2, 2]>(d, k)
    p = MaxPool<kernel_shape = [2, 2], pads = [0, 0, 1, 1]>(t) y = Resize(p, , scales)""": (
        *(2, 4, 8, 8),
    ),
    """q = QuantizeLinear(x, half, zero) c = QLinearConv<pads = [1, 0, 1, 0]>(q, half, zero, bytes,
    half, zero, half, zero) d = DequantizeLinear(c, half, zero) y = GlobalAveragePool(d)""": (
        *(1, 4, 6, 6),
    ),
    """q = MatMul(x, w) t = Transpose<perm = [0, 2, 1]>(x) s = MatMul(q, t) p = Softmax(s)
    a = MatMul(p, x) n = LayerNormalization<axis = -1>(a, b, b) y = Gather<axis = 1>(n, one)""": (
        *(2, 3, 4),
    ),
    """r = Reshape(x, shape) s = Slice(r, ones, shape) v, i = TopK<axis = 0>(s, ones1)
    g = GatherElements(r, i) p = Pad(g, pads) e = Tile(p, ones) n = ArgMax<axis = 1>(e)
    m = Mod(n, one) o = OneHot(m, one, pair) y = Concat<axis = 0>(o, o)""": (4, 6),
    """a, h = GRU<hidden_size = 4, linear_before_reset = 1>(x, gates, gates, , lengths)
    y, z = Scan<num_scan_inputs = 1, scan_input_axes = [0], body = g (s, e) => (t, u) {
    t = Add(s, e) u = Tanh(t) }>(h, a)""": (3, 2, 4),
    """y, z = Loop<body = g (i, c, s) => (d, t, u) { d = Identity(c) t = MatMul(s, w)
    u = Gather(t, i) }>(one, , x)""": (3, 4),
    "s = Transpose<perm = [0, 2, 1]>(x) y = NonMaxSuppression(x, s, one, half)": (1, 5, 4),
}


def originals():
    rng = np.random.default_rng(0)
    shapes = {"k": (4, 4, 3, 3), "dk": (4, 1, 3, 3), "b": (4,), "w": (4, 4), "gates": (1, 12, 4)}
    constants = {name: normal(rng, *shape) for name, shape in shapes.items()} | {
        "scales": np.float32([1, 1, 2, 2]),
        "half": 0.5,
        "zero": np.uint8(3),
        "bytes": np.ones((4, 4, 3, 3), np.uint8),
        "one": np.int64(2),
        "shape": ints(3, 8),
        "ones": ints(1, 1),
        "ones1": ints(1),
        "pads": ints(1, 0, 0, 1),
        "pair": np.float32([0, 1]),
        "lengths": np.int32([3, 1]),
    }
    for nodes, shape in GRAPHS.items():
        used = {name: x for name, x in constants.items() if name in _words(nodes)}
        model = onnx.load_from_string(model_of(nodes, {"x": np.zeros(shape, "f")}, used))
        model.graph.input[0].CopyFrom(onnx.helper.make_tensor_value_info("x", 1, shape))
        model.opset_import.append(onnx.helper.make_opsetid("ai.onnx.ml", 3))
        yield model.SerializeToString()
    yield counter()
    numbers = sorted(LAYERS)
    for some in (numbers[first::6] for first in range(6)):
        layers = [layer(f"y{n}", n, **{"inputs": ["x"]} | LAYERS[n][0]) for n in some]
        shapes = dict.fromkeys(["x", "other"], (-1, *X.shape[1:]))
        yield nn_file(shapes, [x["name"] for x in layers], layers)


def _words(text):
    return "".join(x if x.isalnum() else " " for x in text).split()


def pick(rng, choices):
    return choices[rng.integers(len(choices))]


def damage_bytes(rng, data):
    """Barracuda's numbers are words of four bytes, and its weights come last."""
    at = rng.integers(min(len(data), pick(rng, [256, 4096, len(data)])))
    word = struct.pack("<q", pick(rng, INTEGERS))[:4]
    new, old = pick(rng, [(word, 4), (word[:1], 1), (rng.bytes(1), 1), (rng.bytes(1), 0), (b"", 1)])
    return data[:at] + new + data[at + old :]


def damage_tensor(rng, tensor):
    array = numpy_helper.to_array(tensor).copy()
    if array.size and array.dtype.kind in "fiu" and rng.random() < 0.6:
        values = np.array(REALS if array.dtype.kind == "f" else INTEGERS)
        array.flat[rng.integers(array.size)] = pick(rng, values.astype(array.dtype))
    else:
        shape = [*array.shape, 1]
        shape[rng.integers(len(shape))] = rng.integers(6)
        array = np.resize(array, shape[: array.ndim + pick(rng, [0, 0, 0, 1, -1])])
    tensor.CopyFrom(numpy_helper.from_array(array, tensor.name))


def damage_attribute(rng, attribute):
    lists = (attribute.ints, INTEGERS), (attribute.floats, REALS), (attribute.strings, WORDS)
    for items, choices in lists:
        if items:
            at = rng.integers(len(items))
            items[at : at + 1] = [pick(rng, choices)] * pick(rng, [1, 1, 1, 1, 0, 2])
    for field, choices in (("i", INTEGERS), ("f", REALS), ("s", WORDS)):
        if attribute.HasField(field):
            setattr(attribute, field, pick(rng, choices))
    if attribute.HasField("t"):
        damage_tensor(rng, attribute.t)
    if attribute.HasField("g"):
        damage_graph(rng, attribute.g)


def damage_graph(rng, graph):
    node, other, chance = pick(rng, graph.node), pick(rng, graph.node), rng.random()
    attributes = [attribute for node in graph.node for attribute in node.attribute]
    sizes = [size for value in graph.input for size in value.type.tensor_type.shape.dim]
    if chance < 0.4 and attributes:
        damage_attribute(rng, pick(rng, attributes))
    elif chance < 0.7 and graph.initializer:
        damage_tensor(rng, pick(rng, graph.initializer))
    elif chance < 0.8 and sizes:
        pick(rng, sizes).dim_param = pick(rng, ["n", "m"])
    elif chance < 0.85 and sizes:
        pick(rng, sizes).dim_value = rng.integers(9)
    elif chance < 0.95 and node.input:
        node.input[rng.integers(len(node.input))] = pick(rng, ["", *other.input, *other.output])
    else:
        node.op_type = other.op_type


@np.errstate(all="ignore")
def damaged(rng, data):
    if is_barracuda(data) or rng.random() < 0.15:
        return damage_bytes(rng, data)
    model = onnx.load_from_string(data)
    for _ in range(pick(rng, [1, 1, 2, 3])):
        damage_graph(rng, model.graph)
    return model.SerializeToString()


def outcome(data, rng):
    try:
        model = load_model(data)
        sizes = rng.integers(1, 10, 2).tolist()
        inputs = sample_inputs(model.inputs, *sizes, limit=CONFIG.memory_limit)
        with create_worker(model, "cpu", CONFIG) as worker:
            for _ in range(2):
                worker.execute_and_wait(inputs)
    except (InvalidModel, InvalidInput) as error:
        return type(error).__name__
    return "answered"


def main(first, end, *paths):
    logging.disable()
    faulthandler.enable()
    files, counts = [Path(path).read_bytes() for path in paths] or [*originals()], Counter()
    assert paths or {outcome(data, np.random.default_rng(0)) for data in files} == {"answered"}
    for seed in range(int(first), int(end)):
        print(seed, end="\r", flush=True)  # the last of these names the case that crashed
        faulthandler.dump_traceback_later(PATIENCE, exit=True)
        rng = np.random.default_rng(seed)
        data = damaged(rng, files[seed % len(files)])
        try:
            counts[outcome(data, rng)] += 1
        except Exception:
            counts["faults"] += 1
            print(f"Case {seed}:", traceback.format_exc(-3))
    print(dict(counts))
    return counts["faults"] or not counts["answered"]


if __name__ == "__main__":
    sys.exit(bool(main(*sys.argv[1:])))
