"""ML-Agents' ONNX policies, against the values that their original runtimes give."""

import json
import math
from functools import cache
from pathlib import Path

import numpy as np
import onnx
import pytest

from snoek_engine import InvalidInput, WorkerConfig, create_worker, load_model
from tests.engine.graphs import assert_close, watching
from tests.engine.test_sampling import assert_follows, assert_standard_normal

FOLDER = Path(__file__).parents[3] / "shared" / "mlagents"
if not FOLDER.is_dir():
    pytest.skip("the ML-Agents models are not in ../shared/mlagents", allow_module_level=True)

EXPECTED = json.loads((FOLDER / "expected.json").read_text())
FILES = sorted(str(path.relative_to(FOLDER)) for path in FOLDER.rglob("*.onnx"))
DISCRETE = ["Basic.onnx", "BigWallJump.onnx", "Hallway.onnx", "Sorter.onnx"]
CONTINUOUS = ["3DBall.onnx", "GridFoodCollector.onnx", "Hybrid53vec-test.onnx", "Visual3DBall.onnx"]
ONE_AGENT_ONLY = "ObsoleteRecurrent-test.onnx"  # its state reaches the LSTM with two axes swapped
AGENTS = 4000


@cache
def load(file):
    return load_model(FOLDER / file)


def run(file, backend, inputs, extra=(), seed=1):
    config = WorkerConfig(threads=1, extra_outputs=list(extra), seed=seed)
    with create_worker(load(file), backend, config) as worker:
        return worker.execute_and_wait(inputs)


def pattern(name, shape):
    """The input that expected.json was computed from."""
    k = np.arange(math.prod(shape)).reshape(shape)
    if "mask" in name:
        return np.float32(k != shape[-1])
    return np.float32(k % 2 if name == "prev_action" else k % 17 / 16)


def inputs_of(file, agents=2):
    return {
        info.name: pattern(info.name, [agents, *info.shape[1:]]).astype(info.datatype.numpy)
        if info.shape
        else np.ones((), info.datatype.numpy)
        for info in load(file).inputs
    }


def copies(inputs, row, count):
    return {name: np.repeat(array[row : row + 1], count, 0) for name, array in inputs.items()}


def arrays(tensors):
    return {name: np.reshape(t["values"], t["shape"]) for name, t in tensors.items()}


def assert_expected(outputs, expected):
    assert expected
    for name, right in expected.items():
        assert outputs[name].shape == right.shape, name
        np.testing.assert_allclose(outputs[name], right, 1e-4, 1e-4, err_msg=name)


@pytest.mark.parametrize("file", [file for file in FILES if file in EXPECTED])
def test_outputs_and_inner_tensors_have_the_expected_values(file, backend):
    case = EXPECTED[file]
    inputs = {name: pattern(name, shape) for name, shape in case["inputs"].items()}
    assert_expected(run(file, backend, inputs), arrays(case["outputs"]))
    outputs = run(file, backend, inputs, case["intermediates"])
    assert_expected(outputs, arrays(case["outputs"] | case["intermediates"]))


@pytest.mark.parametrize("file", [file for file in FILES if file not in EXPECTED])
def test_a_conversion_has_the_values_of_its_twin(file, backend):
    """The twin has four axes to a tensor, and the two halves of its state apart."""
    case, inputs = EXPECTED[f"{Path(file).stem}.nn"], inputs_of(file)
    twin = {name: x.reshape(2, -1) for name, x in arrays(case["outputs"]).items()}
    if load(file).memories:
        inputs["recurrent_in"] = np.tile(pattern("half", [2, 128]), 2)
        twin["recurrent_out"] = np.hstack([twin["recurrent_out_c"], twin["recurrent_out_h"]])
    assert_expected(run(file, backend, inputs), {n: twin[n] for n in load(file).outputs.names})


@pytest.mark.parametrize(
    ("file", "contract"),
    [
        ("Hallway.onnx", "recurrent_out: FP32 [batch, 1, 128]"),
        ("Hybrid53vec-test.onnx", "continuous_actions: FP32 [batch, 3]"),
        ("Hybrid53vec-test.onnx", "discrete_actions: FP32 [batch, 2]"),
        ("GridWorldColab.onnx", "discrete_action_output_shape: FP32 [1, 1]"),
        ("3DBall.onnx", "deterministic_continuous_actions: FP32 [batch, 2]"),
    ],
)
def test_wrong_declared_shapes_are_replaced(file, contract):
    assert contract in map(str, load(file).outputs)


@pytest.mark.parametrize("file", FILES)
def test_both_backends_meet_the_contract_and_draw_the_same(file):
    inputs = inputs_of(file, 1 if file == ONE_AGENT_ONLY else 7)
    expected, model = run(file, "reference", inputs), load(file)
    model.outputs.check(expected)
    assert_close(run(file, "cpu", inputs), expected, 1e-4)
    assert model.samples == (file in DISCRETE + CONTINUOUS)
    recurrent = "recurrent_in" in inputs
    assert model.memories == (("recurrent_in", "recurrent_out"),) * recurrent


@pytest.mark.parametrize("row", [0, 1], ids=["all allowed", "first action masked"])
@pytest.mark.parametrize("file", DISCRETE)
def test_discrete_actions_follow_the_expected_probabilities(file, row, backend):
    actions = run(file, backend, copies(inputs_of(file), row, AGENTS))["discrete_actions"]
    branches = arrays(EXPECTED[file]["intermediates"]).values()
    for chosen, probabilities in zip(actions.T, branches, strict=True):
        assert_follows(chosen, probabilities[row])


@pytest.mark.parametrize("file", DISCRETE)
def test_a_masked_action_is_never_drawn(file, backend):
    inputs, rng = inputs_of(file, AGENTS), np.random.default_rng(0)
    sizes = np.int64(EXPECTED[file]["outputs"]["discrete_action_output_shape"]["values"])
    starts, masks = sizes.cumsum() - sizes, inputs["action_masks"]
    masks[:] = rng.random(masks.shape) < 0.3
    np.put_along_axis(masks, starts + rng.integers(sizes, size=(AGENTS, len(sizes))), 1, 1)
    actions = run(file, backend, inputs)["discrete_actions"]
    assert ((actions >= 0) & (actions < sizes)).all()
    assert np.take_along_axis(masks, starts + actions, 1).all()


@pytest.mark.parametrize("file", CONTINUOUS)
def test_continuous_actions_are_normal_around_the_expected_mean(file, backend):
    """Each file computes mean + noise * deviation, and most then clip it."""
    graph = onnx.load(FOLDER / file).graph
    readers = {name: node for node in graph.node for name in node.input}
    noise = next(node.output[0] for node in graph.node if node.op_type == "RandomNormalLike")
    [deviation] = set(readers[noise].input) - {noise}
    [action] = readers[readers[noise].output[0]].output
    [mean] = arrays(EXPECTED[file]["intermediates"]).values()
    inputs = copies(inputs_of(file), 0, 50)  # few at a time, for the files that take images
    config = WorkerConfig(threads=1, extra_outputs=[deviation, action], seed=1)
    with create_worker(load(file), backend, config) as worker:
        runs = [worker.execute_and_wait(inputs) for _ in range(6)]
    assert_standard_normal(np.array([(y[action] - mean[0]) / y[deviation] for y in runs]))


@pytest.mark.parametrize("file", DISCRETE)
def test_a_nan_observation_is_rejected_and_spoils_no_later_run(file, backend):
    good, bad = inputs_of(file), inputs_of(file)
    bad["obs_0"][1] = np.nan
    with create_worker(load(file), backend, WorkerConfig(threads=1)) as worker:
        before = worker.execute_and_wait(good, seed=3)
        with pytest.raises(InvalidInput, match=r"row 1: .* got nan"):
            worker.execute_and_wait(bad)
        assert_close(worker.execute_and_wait(good, seed=3), before, 0)


def test_a_nan_observation_gives_nan_continuous_actions_for_that_agent_only(backend):
    inputs = inputs_of("3DBall.onnx")
    inputs["obs_0"][1, 0] = np.nan
    actions = run("3DBall.onnx", backend, inputs)["continuous_actions"]
    assert np.isnan(actions).tolist() == [[False, False], [True, True]]


@pytest.mark.parametrize("file", [file for file in FILES if file != ONE_AGENT_ONLY])
def test_no_agents_give_no_actions(file, backend):
    outputs = run(file, backend, inputs_of(file, 0))
    load(file).outputs.check(outputs)
    variable = [i.name for i in load(file).outputs if not all(type(a) is int for a in i.shape)]
    assert {outputs[name].size for name in variable} == {0}


@pytest.mark.parametrize("agents", [0, 2])
def test_a_graph_that_works_for_one_agent_rejects_others(agents, backend):
    with pytest.raises(InvalidInput, match="LSTM"):
        run(ONE_AGENT_ONLY, backend, inputs_of(ONE_AGENT_ONLY, agents))


@pytest.mark.parametrize(
    "file", [name for name in FILES if name != "converted/HallwayLearning.onnx"]
)
def test_a_policy_is_one_native_call(file):
    """All but a conversion whose LSTM is a Scan, which is a host step."""
    with create_worker(load(file), "cpu") as worker, watching() as seen:
        worker.execute_and_wait(inputs_of(file, 1))
    assert (len(worker.program.steps), seen.host) == (1, [])
