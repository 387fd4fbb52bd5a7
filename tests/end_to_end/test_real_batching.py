"""Every real model gives concurrent callers what they would get alone."""

import json

import numpy as np
import pytest

from snoek_client import Client
from snoek_engine import RecurrentState, WorkerConfig, create_worker, load_model
from tests.engine.graphs import assert_close
from tests.real_models import built, samples
from tests.server.harness import PATIENCE, ROOT, Server
from tests.server.scheduled import runs, together

POLICIES = ROOT.parent / "shared/mlagents"
ZOO = ["policy", "digits", "forest", "mobilenetv2", "resnet18", "resnet50", "vit-base"]
ZOO += ["minilm", "minilm-int8", "distilbert-sst2", "piper", "t5-encoder"]
MIX_ROWS = {
    "minilm-int8",  # its scales are taken over the whole batch
    "piper",  # it pads every row to the longest
    "ObsoleteRecurrent-test.onnx",  # its state reaches the LSTM with two axes swapped
    "converted-HallwayLearning.onnx",  # an input says how many rows make a sequence
}
PACKED = {"minilm", "distilbert-sst2"}
CALLERS = 3
SETTINGS = f"max_batch_size = {CALLERS}\nwindow_ms = {PATIENCE * 1000}"


def check_callers(server, name, worker, calls):
    with Client(server.grpc_address) as client:
        results = together(lambda x, seed: client.infer(name, x, seed=seed), calls, range(CALLERS))
    for seed, (inputs, got) in enumerate(zip(calls, results, strict=True)):
        assert_close(got, worker.execute_and_wait(inputs, seed=seed), 1e-4)
    assert runs(server, name) == (CALLERS if name in MIX_ROWS else 1), name


def worker_for(path):
    return create_worker(load_model(path), "cpu", WorkerConfig(threads=1))


@pytest.mark.parametrize("name", ZOO)
def test_a_model_of_the_zoo(name, tmp_path):
    worker, given = worker_for(path := built(name)), samples(name)
    if name == "piper":
        calls = [given["single"]] * CALLERS
    else:
        calls = [{k: x[row : row + 1] for k, x in given["batch"].items()} for row in range(CALLERS)]
    if name in PACKED:  # different lengths, each with some padding of its own
        lengths = [call["attention_mask"].sum() + 2 for call in calls]
        calls = [{k: x[:, :n] for k, x in c.items()} for c, n in zip(calls, lengths, strict=True)]
    (tmp_path / f"{name}.onnx").symlink_to(path)
    (tmp_path / f"{name}.toml").write_text(SETTINGS)
    with Server(tmp_path) as server:
        check_callers(server, name, worker, calls)
        notes = server.http.get(f"/v2/models/{name}/config").json()["parameters"]
    labels = json.loads(notes.get("labels", {"string_value": "{}"})["string_value"])
    assert labels == {output: list(classes) for output, classes in worker.model.labels.items()}


@pytest.fixture(scope="module")
def policies(tmp_path_factory):
    if not POLICIES.is_dir():
        pytest.skip("the ML-Agents models are not in ../shared/mlagents")
    folder, workers = tmp_path_factory.mktemp("policies"), {}
    for path in [*POLICIES.rglob("*.onnx"), *POLICIES.rglob("*.nn")]:
        name = "-".join(path.relative_to(POLICIES).parts)
        (folder / f"{name}{path.suffix}").symlink_to(path)
        workers[name] = worker_for(path)
    (folder / "model.toml").write_text(SETTINGS)
    with Server(folder) as server:
        yield server, workers


def observation(rng, infos):
    """One agent's, in which every action is allowed."""
    return {
        info.name: np.ones(info.smallest_shape, info.datatype.numpy)
        if "mask" in info.name or not info.shape
        else rng.random(info.smallest_shape).astype(info.datatype.numpy)
        for info in infos
    }


def test_every_policy(policies):
    (server, workers), rng = policies, np.random.default_rng(0)
    for name, worker in workers.items():
        calls = [observation(rng, worker.model.inputs) for _ in range(CALLERS)]
        check_callers(server, name, worker, calls)


def test_the_server_remembers_for_every_recurrent_policy(policies):
    def agent(name, seed):
        rng, worker = np.random.default_rng(seed), create_worker(workers[name].model)
        state = RecurrentState(worker.model)
        given = [info for info in worker.model.inputs if info.name not in state]
        with Client(server.grpc_address) as client, client.sequence(name) as sequence:
            for step in range(4):
                inputs = observation(rng, given)
                expected = worker.execute_and_wait(inputs, state=state, seed=step)
                assert_close(sequence.infer(inputs, seed=step), expected, 1e-4)

    server, workers = policies
    recurrent = [name for name, worker in workers.items() if worker.model.memories]
    assert {"Hallway.onnx", "Hallway.nn"} < set(recurrent)
    for name in recurrent:
        assert together(agent, [name] * CALLERS, range(CALLERS)) == [None] * CALLERS
