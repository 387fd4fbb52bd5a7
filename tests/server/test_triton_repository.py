"""A repository that was written for Triton, served as it is."""

import numpy as np
import pytest
import tritonclient.grpc
import tritonclient.http
from tritonclient.grpc import model_config_pb2
from tritonclient.utils import InferenceServerException

from snoek_engine import BackendType, create_worker
from snoek_proto import SnoekError
from snoek_proto import messages as pb
from snoek_server.backends import Hardware
from snoek_server.files.discovery import Source
from snoek_server.files.model_settings import read_model_settings
from snoek_server.repository.loading import load
from snoek_server.triton import config as triton
from snoek_server.triton.contract import load_as_declared
from tests.server.harness import Server
from tests.server.models import ECHO, adding, write_model
from tests.server.scheduled import (
    BRIEF,
    COUNTER,
    IN_THREES,
    SLOW,
    data,
    fetch,
    floats,
    occupied,
    post,
    refusal,
    runs,
    submit,
    together,
)

SCORES = """g (float[N, 3] x) => (float[N, 3] y, float[N, 3] unlisted) {
    y = Relu(x)
    unlisted = Neg(x)
}"""
CLASSIFIER = """\ufeff# As people write them, with what only a GPU needs.\r
name: "classifier"\r
platform: "onnxruntime_onnx"\r
max_batch_size : 4
default_model_filename: "net.onnx"
input [ { name: "x" data_type: TYPE_FP32 format: FORMAT_NONE dims: [ 3 ] } ]
output { name: "y", data_type: TYPE_FP32, dims: 3, label_filename: "labels.txt" }
dynamic_batching { preferred_batch_size: [ 2, 4 ] max_queue_delay_microseconds: 100 }
instance_group [ { count: 1 kind: KIND_GPU gpus: [ 0 ] } ]
optimization { execution_accelerators { gpu_execution_accelerator: [ {
  name: "tensorrt" parameters { key: "max_workspace_size_bytes" value: "1073741824" } } ] } }
parameters { key: "intra_op_thread_count" value: { string_value: "0" } }
model_warmup [ { name: "zeros" batch_size: 1
  inputs { key: "x" value { data_type: TYPE_FP32 dims: [3] zero_data: true } } } ]
"""
COLUMNS = """backend: "onnxruntime" max_batch_size: 8
input { name: "x" data_type: TYPE_FP32 dims: [1] reshape { shape: [] } }
output { name: "y" data_type: TYPE_FP32 dims: [1] reshape { shape: [] } }
"""
STATEFUL = """max_batch_size: 4
input { name: "x" data_type: TYPE_FP32 dims: [1] }
output { name: "s_next" data_type: TYPE_FP32 dims: [1] }
sequence_batching { max_sequence_idle_microseconds: 5000000 oldest { max_candidate_sequences: 4 }
  state [ { input_name: "s" output_name: "s_next" data_type: TYPE_FP32 dims: [1]
            initial_state { data_type: TYPE_FP32 dims: [1] zero_data: true name: "zeros" } },
          { input_name: "s_len" output_name: "s_len_next" data_type: TYPE_FP32 dims: [1] } ] }
"""
SCALE = "g (float[1, 3] x, float k) => (float[1, 3] y) { y = Mul(x, k) }"
UNBATCHED = """input [ { name: "x" data_type: TYPE_FP32 dims: [3] reshape { shape: [1, 3] } },
  { name: "k" data_type: TYPE_FP32 dims: [1] } ]
output { name: "y" data_type: TYPE_FP32 dims: [1, 3] }
"""


def write(folder, config, graph=ECHO, place="1/model.onnx"):
    path = write_model(folder / place, graph)
    (folder / "config.pbtxt").write_text(config)
    return path


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    folder = tmp_path_factory.mktemp("triton")
    write(folder / "classifier", CLASSIFIER, SCORES, "1/net.onnx")
    (folder / "classifier/labels.txt").write_text("cat\ndog\n")
    write(folder / "columns", COLUMNS, adding(1), "1/model.onnx/model.onnx")
    (folder / "columns/model.toml").write_text(IN_THREES)
    write(folder / "stateful", STATEFUL, COUNTER.replace("[N]", "[N, 1]"))
    write(folder / "unbatched", UNBATCHED, SCALE)
    write(folder / "slow", "instance_group { count: 1 }", SLOW)
    policies = {
        "latest": "",
        "two": "version_policy: { latest: { num_versions: 2 } }",
        "all": "version_policy { all {} }",
        "specific": "version_policy { specific { versions: [1, 9] } }",
    }
    for name, policy in policies.items():
        for version in (1, 9, 10):
            write(folder / name, policy, ECHO, f"{version}/model.onnx")
    write(folder / "stateless", "sequence_batching { direct {} }")
    write(folder / "intel", 'backend: "openvino" default_model_filename: "model.onnx"')
    (folder / "pipeline").mkdir()
    (folder / "pipeline/config.pbtxt").write_text('platform: "ensemble" ensemble_scheduling {}')
    with Server(folder, "--threads", "2") as server:
        yield server


def test_version_policies(served):
    expected = {"latest": [10], "two": [9, 10], "all": [1, 9, 10], "specific": [1, 9]}
    for name, versions in expected.items():
        assert served.http.get(f"/v2/models/{name}").json()["versions"] == [*map(str, versions)]


@pytest.mark.parametrize("transport", [tritonclient.http, tritonclient.grpc], ids=["http", "grpc"])
def test_a_classifier_as_tritons_image_client_uses_it(served, transport):
    rest = transport is tritonclient.http
    address, as_json = (served.http_address, {}) if rest else (served.grpc_address, {"as_json": 1})

    def infer(rows, **options):
        tensor = transport.InferInput("x", [rows, 3], "FP32")
        tensor.set_data_from_numpy(floats(*[[2, 1, 3]] * rows))
        return client.infer("classifier", [tensor], **options)

    with transport.InferenceServerClient(address) as client:
        config = client.get_model_config("classifier", **as_json)
        config = config.get("config", config)
        assert config["max_batch_size"] == 4
        assert config["input"][0]["dims"] == ([3] if rest else ["3"])
        assert config["dynamic_batching"]["preferred_batch_size"] == [2, 4]
        assert infer(4).as_numpy("unlisted") is None
        best = infer(1, outputs=[transport.InferRequestedOutput("y", class_count=3)])
        assert best.as_numpy("y").tolist() == [
            [b"3.000000:2", b"2.000000:0:cat", b"1.000000:1:dog"]
        ]
        with pytest.raises(InferenceServerException, match="5 rows, and the max_batch_size is 4"):
            infer(5)
    assert served.http.get("/v2/models/classifier").json()["outputs"] == [
        {"name": "y", "datatype": "FP32", "shape": [-1, 3]}
    ]


def test_reshaped_requests_still_share_a_batch(served):
    replies = together(lambda x: post(served, "columns", "infer", {"x": floats([x])}), [1, 2, 3])
    assert [data(reply)["y"] for reply in replies] == [[2], [3], [4]]
    assert replies[0].json()["outputs"][0]["shape"] == [1, 1]
    assert runs(served, "columns") == 1
    assert "needs shape" in refusal(post(served, "columns", "infer", {"x": floats(1)}), 400)


def test_without_batching_dims_are_whole_and_classes_are_flat(served):
    inputs = {"x": floats(1, 3, 2), "k": floats(2)}
    assert data(post(served, "unbatched", "infer", inputs)) == {"y": [2, 6, 4]}
    best = post(served, "unbatched", "infer", inputs, classification=1).json()["outputs"][0]
    assert (best["shape"], best["data"]) == ([1], ["6.000000:1"])


def test_implicit_state_is_kept_and_shown_only_if_listed(served):
    first = post(
        served, "stateful", "infer", {"x": floats([5])}, sequence_id=3, sequence_start=True
    )
    second = post(served, "stateful", "infer", {"x": floats([7])}, sequence_id=3)
    assert [data(first), data(second)] == [{"s_next": [5]}, {"s_next": [12]}]
    assert [x["name"] for x in served.http.get("/v2/models/stateful").json()["inputs"]] == ["x"]


@pytest.mark.parametrize(("name", "parameters"), [("stateless", {"sequence_id": 3}), ("intel", {})])
def test_what_changes_no_answer_is_served(served, name, parameters):
    assert data(post(served, name, "infer", {"x": floats([1, 2])}, **parameters)) == {"y": [1, 2]}


def test_one_instance_runs_one_request_and_leaves_the_other_thread_free(served):
    with occupied(served):
        second = submit(served, "slow", BRIEF)
        assert data(post(served, "all", "infer", {"x": floats([1, 2])})) == {"y": [1, 2]}
        assert served.http.get(second).json() == {"state": "queued"}
    assert data(fetch(served, second)) == {"y": [1]}


def test_an_ensemble_is_refused_by_name(served):
    assert "ensemble_scheduling" in refusal(served.http.get("/v2/models/pipeline"), 404)


REFUSED = {
    'backend: "python"': "backend 'python'",
    'platform: "tensorrt_plan"': "platform 'tensorrt_plan'",
    "max_batch_sise: 8": 'no field named "max_batch_sise"',
    "max_batch_size: -1": "negative max_batch_size",
    'input { name: "x" optional: true }': "input.optional",
    'input { name: "x" allow_ragged_batch: true }': "input.allow_ragged_batch",
    "model_transaction_policy { decoupled: true }": "model_transaction_policy.decoupled",
    'model_repository_agents { agents { name: "checksum" } }': "model_repository_agents",
    'batch_input { target_name: "n" }': "batch_input",
    'sequence_batching { control_input { name: "START" } }': "sequence_batching.control_input",
    'sequence_batching { state { initial_state { data_file: "s" } } }': "initial_state.data_file",
    "sequence_batching { state { dims: -1 } }": "state.dims",
    'input { name: "z" dims: [-1, 2] }': "the input 'z', and the model has ['x']",
    'output { name: "z" dims: [-1, 2] }': "the output 'z', and the model has ['y']",
    'input { name: "x" data_type: TYPE_FP16 dims: [-1, 2] }': "TYPE_FP16, and the model gives it",
    'input { name: "x" dims: [2, 2, 2] }': "the shape [2, 2, 2], and the model gives it [-1, 2]",
    'output { name: "y" dims: [-1, 3] }': "the shape [-1, 3], and the model gives it [-1, 2]",
    'max_batch_size: 2 input { name: "x" dims: 3 reshape { shape: 2 } }': "differ in size",
    'output { name: "y" dims: [-1, 2] label_filename: "/etc/hostname" }': "not in the model's",
}


@pytest.mark.parametrize(("config", "says"), REFUSED.items())
def test_what_would_change_answers_is_refused_by_name(tmp_path, config, says):
    write(tmp_path, config)
    with pytest.raises(SnoekError) as refused:
        load(Source(tmp_path).models()[0], Hardware(BackendType.REFERENCE, 1), None)
    assert says in str(refused.value)


def test_scheduling_becomes_our_settings(tmp_path):
    config = """max_batch_size: 16
    model_transaction_policy { decoupled: false }
    instance_group [ { count: 2 kind: KIND_CPU }, { kind: KIND_CPU }, { passive: true } ]
    dynamic_batching { max_queue_delay_microseconds: 1500 default_priority_level: 2
      default_queue_policy { default_timeout_microseconds: 9000 max_queue_size: 7 } }"""
    write(tmp_path, config)
    assert read_model_settings(Source(tmp_path).models()[0]).model_dump(exclude_defaults=True) == {
        "versions": 1,
        "backend": "cpu",
        "workers": 3,
        "max_batch_size": 16,
        "window_ms": 1.5,
        "priority": 2,
        "timeout_ms": 9,
        "max_queue_size": 7,
    }


def test_a_config_of_outputs_alone_implies_a_batch_axis(tmp_path):
    write(tmp_path, 'output { name: "y" data_type: TYPE_FP32 dims: 2 label_filename: "l" }')
    (tmp_path / "l").write_text("a\nb\nc")
    model = load(Source(tmp_path).models()[0], Hardware(BackendType.REFERENCE, 1), None)
    assert (str(model.outputs), model.labels) == ("y: FP32 [N, 2]", {"y": ["a", "b"]})


def test_the_schema_has_every_field_of_tritons():
    def names(message):
        return {x.name: x.message_type and names(x.message_type) for x in message.fields}

    assert names(pb.ModelConfig.DESCRIPTOR) == names(model_config_pb2.ModelConfig.DESCRIPTOR)


@pytest.mark.parametrize("seed", range(20))
def test_any_reshape_is_numpys(tmp_path, seed):
    rng = np.random.default_rng(seed)
    batch = [3] * int(rng.integers(2))
    factors = [[12], [3, 4], [2, 6], [1, 12], [2, 1, 6], [4, 3, 1]]
    given, inner, taken = (list(factors[i]) for i in rng.integers(len(factors), size=3))
    if rng.integers(2):  # a variable axis, at either end
        given, inner, taken = ([-1, *x][:: rng.choice([1, -1])] for x in (given, inner, taken))
    axes = ", ".join(["N"] * len(batch) + [str(x).replace("-1", "L") for x in inner])
    graph = f"""g (float[{axes}] x) => (float[{axes}] y) <int64 last = {{-1}}> {{
        y = CumSum(x, last)
    }}"""
    config = f"""max_batch_size: {sum(batch)}
    input {{ name: "x" dims: {given} reshape {{ shape: {inner} }} }}
    output {{ name: "y" dims: {taken} reshape {{ shape: {inner} }} }}"""
    model = load_as_declared(write(tmp_path, config, graph), triton.read(tmp_path / "config.pbtxt"))
    x = rng.integers(9, size=batch + [5 if size < 0 else size for size in given]).astype("f")
    with create_worker(model, "reference") as worker:
        y = worker.execute_and_wait({"x": x})["y"]
    np.testing.assert_array_equal(y, x.reshape(batch + inner).cumsum(-1).reshape(batch + taken))
