"""Real models, through every client, against ONNX Runtime."""

import json
import os
import subprocess
from functools import cache, partial
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import tritonclient.grpc
import tritonclient.http

from snoek_client import Client, InvalidInput
from snoek_proto import DataType
from tests.server.harness import ROOT, Server, environment, shell

FOLDER = Path(os.environ.get("SNOEK_TEST_MODELS", ROOT / "benchmarks/models")).absolute()
NAMES = ["policy", "digits", "resnet18", "resnet50", "mobilenetv2", "minilm"]

pytestmark = pytest.mark.skipif(
    not all((FOLDER / name / "1/model.onnx").exists() for name in NAMES),
    reason="needs the real models: `make benchmark` builds them, or set SNOEK_TEST_MODELS",
)


@pytest.fixture(scope="module")
def zoo(tmp_path_factory):
    repository = tmp_path_factory.mktemp("real")
    for name in NAMES:
        (repository / name).symlink_to(FOLDER / name)
    with Server(repository) as server:
        yield server


@cache
def case(name, sample):
    inputs = dict(np.load(FOLDER / name / f"samples/{sample}.npz"))
    session = onnxruntime.InferenceSession(FOLDER / name / "1/model.onnx")
    names = [output.name for output in session.get_outputs()]
    return inputs, dict(zip(names, session.run(names, inputs), strict=True))


def with_triton(triton, server, name, inputs):
    address = server.http_address if triton is tritonclient.http else server.grpc_address
    tensors = [
        triton.InferInput(key, list(x.shape), DataType.of(x.dtype).value).set_data_from_numpy(x)
        for key, x in inputs.items()
    ]
    with triton.InferenceServerClient(address) as client:
        return client.infer(name, tensors).as_numpy


def with_curl(server, name, inputs):
    tensors = [
        {"name": key, "datatype": DataType.of(x.dtype), "shape": x.shape, "data": x.tolist()}
        for key, x in inputs.items()
    ]
    url = f"http://{server.http_address}/v2/models/{name}/infer"
    body = json.dumps({"inputs": tensors}).encode()
    reply = subprocess.check_output(["curl", "-sS", url, "-d", "@-"], input=body, env=environment())
    return {o["name"]: np.reshape(o["data"], o["shape"]) for o in json.loads(reply)["outputs"]}.get


def with_snoek(server, name, inputs):
    with Client(server.grpc_address) as client:
        return client.infer(name, inputs).get


CLIENTS = {
    "tritonclient.http": partial(with_triton, tritonclient.http),
    "tritonclient.grpc": partial(with_triton, tritonclient.grpc),
    "curl": with_curl,
    "snoek": with_snoek,
}


@pytest.mark.parametrize(
    ("client", "sample"), [*((client, "single") for client in CLIENTS), ("snoek", "batch")]
)
@pytest.mark.parametrize("name", NAMES)
def test_answers_match_onnx_runtime(zoo, name, client, sample):
    inputs, expected = case(name, sample)
    output = CLIENTS[client](zoo, name, inputs)
    for key, truth in expected.items():
        assert output(key).shape == truth.shape
        np.testing.assert_allclose(output(key), truth, rtol=0, atol=1e-4 * np.abs(truth).max())


def test_the_cpu_backend_serves_them(zoo):
    assert {zoo.http.get(f"/v2/models/{n}/config").json()["backend"] for n in NAMES} == {"cpu"}


def test_the_printed_curl_lines_work(zoo):
    replies = [json.loads(shell(line)) for line in zoo.curl_lines]
    # An embedding model's line calls OpenAI's route.
    assert [reply.get("model_name") or reply["model"] for reply in replies] == sorted(NAMES)


@pytest.mark.parametrize("token", [30522, -30523, 2**40])
def test_a_token_id_out_of_range(zoo, token):
    inputs, _ = case("minilm", "single")
    ids = inputs["input_ids"].copy()
    ids[0, 3] = token
    with pytest.raises(InvalidInput, match=str(token)):
        with_snoek(zoo, "minilm", {**inputs, "input_ids": ids})
    assert np.isfinite(with_snoek(zoo, "minilm", inputs)("last_hidden_state")).all()
