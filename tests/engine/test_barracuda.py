import struct
import tracemalloc
from dataclasses import replace

import numpy as np
import onnx
import pytest

from snoek_engine import (
    InvalidModel,
    RecurrentState,
    WorkerConfig,
    create_backend,
    create_worker,
    load_model,
)
from snoek_engine.barracuda import calls, kinds
from snoek_engine.barracuda.parsing import parse
from snoek_engine.barracuda.translation import translate
from tests.engine.graphs import assert_close, normal, oracle, watching
from tests.engine.nn_files import (
    EXPECTED,
    NAMES,
    POLICIES,
    assert_expected,
    counter,
    layer,
    many,
    needs_policies,
    nn_file,
    policy_inputs,
    text,
)

RNG = np.random.default_rng(0)
X, OTHER = (normal(RNG, 2, 4, 6, 3).round(1) for _ in range(2))
KERNEL, DEPTHWISE, WEIGHTS = (normal(RNG, *s) for s in [(2, 3, 3, 3), (2, 3, 1, 3), (72, 1, 1, 3)])
SCALE, BIAS = normal(RNG, 2, 1, 1, 1, 3)
STRIDE, POOL, PAD, NUMBERS = [2, 1], [3, 2], [1, 0, 2, 1], {"alpha": 0.25, "beta": 0.5}
WINDOW = {"stride": STRIDE, "pad": PAD}


def datasets(*arrays):
    return {"datasets": {f"constant {i}": array for i, array in enumerate(arrays)}}


# By number: the layer's fields, the method that they mean, and its arguments.
LAYERS = {
    0: ({}, "copy", X),
    1: (datasets(WEIGHTS, BIAS), "dense", X, WEIGHTS, BIAS),
    20: (datasets(KERNEL, BIAS) | WINDOW, "conv2d", X, KERNEL, BIAS, STRIDE, PAD),
    21: (
        datasets(DEPTHWISE, BIAS) | WINDOW | {"pad": [-2] * 4},
        *("depthwise_conv2d", X, DEPTHWISE, BIAS, STRIDE, [-2]),
    ),
    22: (
        datasets(KERNEL, BIAS) | WINDOW | {"pool": [1, 0]},
        *("conv2d_trans", X, KERNEL, BIAS, STRIDE, PAD, [1, 0]),
    ),
    23: ({"pool": POOL, "axis": 1}, "upsample2d", X, POOL, True),
    25: ({"pool": POOL, **WINDOW}, "max_pool2d", X, POOL, STRIDE, PAD),
    26: ({"pool": POOL, "stride": STRIDE, "pad": []}, "avg_pool2d", X, POOL, STRIDE),
    27: ({}, "global_max_pool2d", X),
    28: ({}, "global_avg_pool2d", X),
    29: ({"pad": [-1, 0, 2, 1], **NUMBERS}, "border2d", X, [-1, 0, 2, 1], 0.5),
    50: ({}, "copy", X),
    51: (datasets(SCALE, BIAS), "scale_bias", X, SCALE, BIAS),
    52: (datasets(SCALE, BIAS) | NUMBERS, "normalization", X, SCALE, BIAS, 1, 3, 0.5),
    53: (datasets(np.full([1] * 4, 2)) | NUMBERS | {"pool": [3]}, "lrn", X, 0.25, 0.5, 2, 3),
    60: (NUMBERS, "copy", X),
    64: ({"alpha": 0, "beta": 3}, "add", 0 * X, 3),
    65: ({"alpha": 0, "beta": 3, "pool": [1, 1, 1, 3], "inputs": []}, "add", 0 * BIAS, 3),
    66: (
        datasets(np.array([[[[-np.inf, 0]]]])) | {"pool": [3], "inputs": []},
        *("copy", np.ones(3)),
    ),
    67: ({"pool": [2], **NUMBERS}, "one_hot", X, 2, 0.25, 0.5),
    **{
        number: ({"inputs": ["x", "other"], **datasets(BIAS.round())}, name, X, OTHER, BIAS.round())
        for number, name in zip(
            [100, 101, 102, 103, 104, 110, 111, 112],
            ["add", "sub", "mul", "div", "pow", "min", "max", "mean"],
            strict=True,
        )
    },
    **{
        number: ({"inputs": ["x", "other"], "axis": 2}, f"reduce_{name}", X, 2)
        for number, name in enumerate(["max", "mean", "min", "prod", "sum"], 124)
    },
    **{
        number: ({"inputs": ["x", "other"]}, name, X, OTHER)
        for number, name in [
            *enumerate(["greater", "greater_equal", "less", "less_equal", "equal"], 140),
            *[(145, "logical_or"), (146, "logical_and"), (148, "logical_xor")],
        ]
    },
    147: ({}, "logical_not", X),
    160: ({"pad": PAD}, "pad2d_reflect", X, PAD),
    161: ({"pad": PAD}, "pad2d_symmetric", X, PAD),
    162: ({"pad": PAD}, "pad2d_edge", X, PAD),
    200: ({}, "flatten", X),
    201: ({"pool": [-1, 2, 0, 6]}, "reshape", X, [2, 2, 6, 6]),
    202: ({"inputs": [], **datasets(WEIGHTS)}, "transpose", WEIGHTS),
    205: (datasets(np.array([[[[3, 0]]]])) | {"axis": 1}, "gather", X, np.array([3, 0]), 1),
    210: ({"inputs": ["x", "other"], "axis": 1}, "concat", [X, OTHER], 1),
    211: (
        {"pad": [0, 1, 2, 0], "pool": [0, 3, 0, 2], "stride": [1, 1, 0, 1]},
        *("copy", X[:, 1:3, 2:3, :2]),
    ),
    212: ({"pool": [1, 2, 1, 3]}, "tile", X, [1, 2, 1, 3]),
    255: ({"inputs": [], **datasets(KERNEL)}, "copy", KERNEL),
}
ACTIVATIONS = {
    **{
        number: ({}, name, X)
        for number, name in [
            *enumerate(["copy", "relu", "softmax", "tanh", "sigmoid"]),
            *[(6, "relu6"), (9, "swish"), (10, "log_softmax"), (104, "floor")],
            *enumerate(["abs", "neg", "ceil"], 100),
            *[(110, "reciprocal"), (111, "sqrt"), (113, "exp"), (114, "log")],
        ]
    },
    5: (NUMBERS, "elu", X, 0.25),
    7: (NUMBERS, "leaky_relu", X, 0.25),
    8: (NUMBERS, "selu", X, 0.25, 0.5),
    13: (datasets(SCALE), "prelu", X, SCALE),
    103: (NUMBERS, "clip", X, 0.25, 0.5),
    112: (NUMBERS, "pow", X, 0.25),
}


def file_of(*layers, outputs=("y",), **options):
    return nn_file(dict.fromkeys(["x", "other"], (-1, 4, 6, 3)), outputs, layers, **options)


def run(data, **config):
    with create_worker(load_model(data), config=WorkerConfig(**config)) as worker:
        return worker.execute_and_wait({"x": X, "other": OTHER})


def check_layer(one, method, *arguments):
    expected = getattr(create_backend("reference"), method)(*arguments).numpy()
    assert_close(run(file_of(one)), {"y": expected})


@pytest.mark.parametrize("kind", LAYERS)
def test_layers(kind):
    fields, *meaning = LAYERS[kind]
    check_layer(layer("y", kind, ["x"]) | fields, *meaning)


@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_activations(activation):
    fields, *meaning = ACTIVATIONS[activation]
    check_layer(layer("y", 50, ["x"], activation=activation) | fields, *meaning)


def test_every_other_kind_is_refused_by_name():
    assert {kinds.LAYERS[number] for number in LAYERS} == calls.LAYER_CALLS.keys()
    assert {kinds.ACTIVATIONS[number] for number in ACTIVATIONS} == calls.ACTIVATION_CALLS.keys()
    for number in kinds.LAYERS.keys() - LAYERS.keys():
        with pytest.raises(InvalidModel, match=f"'y' .* {kinds.LAYERS[number]} .* not supported"):
            load_model(file_of(layer("y", number, ["x"])))
    for number in kinds.ACTIVATIONS.keys() - ACTIVATIONS.keys():
        with pytest.raises(InvalidModel, match=f"{kinds.ACTIVATIONS[number]} .* not supported"):
            load_model(file_of(layer("y", 50, ["x"], activation=number)))


def test_any_layer_can_have_an_activation():
    check_layer(layer("y", 101, ["x", "other"], activation=1), "relu", X - OTHER)


def test_a_reshape_can_take_the_shape_of_its_second_input():
    data = file_of(layer("flat", 200, ["x"]), layer("y", 201, ["flat", "other"]))
    assert_close(run(data), {"y": X})


def test_inner_layers_and_loaded_constants_can_be_outputs():
    data = file_of(
        layer("scale", 255, datasets={"bias": BIAS, "scale": SCALE, "unused": KERNEL}),
        layer("scaled", 102, ["x", "scale"]),
        layer("y", 100, ["scaled", "bias"]),
    )
    expected = {"y": X * SCALE + BIAS, "scaled": X * SCALE, "unused": KERNEL}
    assert_close(run(data, extra_outputs=["scaled", "unused"]), expected)


def test_a_faulty_branch_matters_only_to_outputs_that_need_it():
    layers = [
        layer("cut", 211, ["x"], pad=[0, 0, 0, 8], pool=[0, 0, 0, 9], stride=[1] * 4),
        layer("after", 0, ["cut"]),
        layer("y", 0, ["x"]),
    ]
    assert_close(run(file_of(*layers)), {"y": X})
    with pytest.raises(InvalidModel, match=r"^Layer 'cut' cannot be loaded: .* select nothing"):
        load_model(file_of(*layers, outputs=["y", "after"]))


def test_memories_are_inputs_and_outputs():
    model = load_model(counter())
    assert str(model.inputs["state"]) == "state: FP32 [batch, 1, 1, 3]"
    assert (model.outputs.names, model.memories) == (["y", "total"], (("state", "total"),))
    worker, state, x = create_worker(model), RecurrentState(model, 2), np.ones((2, 1, 1, 3), "f4")
    assert [worker.execute_and_wait({"x": x}, state=state)["y"].max() for _ in "abc"] == [3, 5, 7]


TRAILER = text("source") + text("IR") + text("producer") + many([text("y") + text("a warning")])
NOP = layer("y", 0, ["x"])
REFUSED = {
    "got version 20": file_of(NOP, version=20),
    "has no outputs": file_of(NOP, outputs=[]),
    "Output 'z' .* no input or earlier layer": file_of(NOP, outputs=["z"]),
    "Layer 'y' .* earlier layer has the name 'z'": file_of(layer("y", 0, "z"), layer("z", 0, "x")),
    "'y' is taken": file_of(NOP, NOP),
    "layer type 99 is unknown": file_of(layer("y", 99, ["x"])),
    "at least 2 operands, got 1": file_of(layer("y", 1, ["x"])),
    "count is missing": file_of(layer("y", 67, ["x"])),
    "depth needs": file_of(layer("y", 67, ["x"], pool=[2**31 - 1])),
    "permutation": file_of(layer("y", 202, ["x"], pool=[0, 3, 1, 2])),
    "only N unknown": nn_file({"x": [-1, -1, 2, 2]}, ["y"], [NOP]),
    "Memory 'h' .* its own shape": file_of(NOP, memories=[([1, 1, 1, 2], "h", "y")]),
    "1 bytes follow its end": file_of(NOP) + TRAILER + b"\0",
}


@pytest.mark.parametrize(("says", "data"), REFUSED.items(), ids=REFUSED)
def test_refusals(says, data):
    with pytest.raises(InvalidModel, match=says):
        load_model(data)


def test_a_file_cut_anywhere_but_before_its_trailer_is_refused(tmp_path):
    data = counter() + TRAILER
    for size in range(1, len(data) + 1):
        if size in (len(counter()), len(data)):
            assert load_model(data[:size]).outputs.names == ["y", "total"]
            continue
        with pytest.raises(InvalidModel, match="Barracuda file is truncated"):
            load_model(data[:size])
    (tmp_path / "cut.nn").write_bytes(data[:99])
    with pytest.raises(InvalidModel, match=r"cut\.nn: The Barracuda file"):
        load_model(tmp_path / "cut.nn")


def corrupted(rng, data):
    """Bad bytes, a bad number, or bytes lost or gained, somewhere before the weights."""
    place = rng.integers(len(data) - parse(data).weights.nbytes)
    number = struct.pack("<i", rng.choice([-(2**31), -1, 0, 2**16, 2**24, 2**28, 2**31 - 1]))
    junk = rng.bytes(rng.integers(1, 9))
    new, lost = [(junk, len(junk)), (number, 4), (number, 4), (b"", len(junk)), (junk, 0)][
        rng.integers(5)
    ]
    return data[:place] + new + data[place + lost :]


@pytest.mark.parametrize(
    "source", ["each layer", pytest.param("Basic.nn", marks=needs_policies, id="policy")]
)
def test_a_corrupted_file_loads_or_is_refused_in_little_memory(source):
    rng = np.random.default_rng(0)
    if source == "each layer":
        files = [file_of(layer("y", kind, ["x"]) | case[0]) for kind, case in LAYERS.items()] * 20
    else:
        files = [(POLICIES / source).read_bytes()] * 150
    load_model(files[0])  # so that no import is measured
    refused = 0
    tracemalloc.start()
    try:
        for data in files:
            try:
                load_model(corrupted(rng, data))
            except InvalidModel:
                refused += 1
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert refused > len(files) / 2
    assert peak < 16 * 2**20


def test_a_small_file_cannot_ask_for_much_memory():
    one = layer("one", 255, datasets={"one": np.ones((1, 1, 1, 1))})
    pool = layer("y", 25, ["one"], pad=[8000] * 4, pool=[16001] * 2, stride=[16001] * 2)
    tables = [layer(f"table{i}", 67, ["x"], pool=[2**18]) for i in range(100)]
    inputs = {"x": [-1, 1, 1, 1]}
    tracemalloc.start()
    try:
        load_model(nn_file(inputs, ["y"], [one, pool]))
        with pytest.raises(InvalidModel, match="bytes of constants"):
            load_model(nn_file(inputs, ["table0"], tables))
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 16 * 2**20


def without_noise(name):
    """The expected values are those with every RandomNormal's scale at 0."""
    network = parse((POLICIES / name).read_bytes())
    layers = [replace(one, alpha=0) if one.kind == 64 else one for one in network.layers]
    return load_model(translate(replace(network, layers=layers)))


@needs_policies
@pytest.mark.parametrize("name", NAMES)
def test_policies_give_the_expected_values(name, backend):
    model = load_model(POLICIES / name)
    config = WorkerConfig(extra_outputs=list(EXPECTED[name].get("intermediates", ())))
    with create_worker(without_noise(name) if model.samples else model, backend, config) as worker:
        assert_expected(name, worker.execute_and_wait(policy_inputs(name)))


@needs_policies
@pytest.mark.parametrize("name", NAMES)
def test_every_layer_of_a_policy_agrees_across_backends_and_when_saved(name, tmp_path):
    model, inputs = without_noise(name), policy_inputs(name)
    model = model.with_outputs(one.name for one in parse((POLICIES / name).read_bytes()).layers)
    model.save(path := tmp_path / "model.onnx")
    onnx.checker.check_model(path, full_check=True)
    expected = oracle(path, inputs)
    for backend in ("reference", "cpu"):
        assert_close(create_worker(model, backend).execute_and_wait(inputs), expected, 1e-4)


@needs_policies
@pytest.mark.parametrize("name", NAMES)
def test_a_policy_is_one_native_call(name):
    with create_worker(load_model(POLICIES / name), "cpu") as worker, watching() as seen:
        worker.execute_and_wait(policy_inputs(name))
    assert (len(worker.program.steps), seen.host) == (1, [])


@needs_policies
def test_a_policy_samples_around_its_mean():
    name, count = "3DBall.nn", 4000
    inputs = {key: x[:1].repeat(count, 0) for key, x in policy_inputs(name).items()}
    actions = create_worker(load_model(POLICIES / name)).execute_and_wait(inputs, seed=0)["action"]
    median, spread = np.median(actions, 0).ravel(), actions.std(0).ravel()
    assert (spread > 0.01).all()
    errors = median - EXPECTED[name]["outputs"]["action"]["values"][:2]
    assert (abs(errors) < 6 * spread / count**0.5).all()
