"""Callers who share a run, on a real server."""

from functools import partial

import numpy as np
import pytest
import tritonclient.grpc

from snoek_client import Client, InvalidInput
from snoek_engine import load_model
from snoek_server.files.discovery import ModelFile
from snoek_server.files.model_settings import read_model_settings
from snoek_server.settings import InvalidSettings
from tests.engine.graphs import assert_close, worker_of
from tests.engine.row_graphs import RowGraph
from tests.server.harness import Server
from tests.server.models import adding, write_model
from tests.server.scheduled import (
    body,
    data,
    fetch,
    floats,
    post,
    refusal,
    runs,
    submit,
    together,
)


def test_each_caller_gets_its_own_outputs_encoding_and_id(one_thread, sdk):
    def over_http(value, **fields):
        request = body({"x": floats([value, value])}) | fields
        return one_thread.http.post("/v2/models/echo3/infer", json=request)

    before = runs(one_thread, "echo3")
    text, binary, arrays = together(
        lambda call: call(),
        [
            partial(over_http, 1, id="text"),
            partial(over_http, 2, id="binary", parameters={"binary_data_output": True}),
            partial(sdk.infer, "echo3", {"x": floats([3, 3])}),
        ],
    )
    assert (text.json()["id"], data(text)) == ("text", {"y": [1, 1]})
    assert b'"id":"binary"' in binary.content
    assert binary.content.endswith(floats(2, 2).tobytes())
    assert arrays["y"].tolist() == [[3, 3]]
    assert runs(one_thread, "echo3") == before + 1


def test_one_bad_request_fails_alone(one_thread, sdk):
    calls = [{"ids": np.array([index])} for index in (0, 3, 2)]
    first, bad, last = together(partial(post, one_thread, "lookup3", "infer"), calls)
    assert (data(first), data(last)) == ({"y": [10]}, {"y": [30]})
    assert "index 3 is out of range" in refusal(bad, 400)
    first, bad, last = together(partial(sdk.infer, "lookup3"), calls)
    assert (first["y"], type(bad), last["y"]) == (10, InvalidInput, 30)
    assert sdk.infer("lookup3", {"ids": np.arange(3)})["y"].tolist() == [10, 20, 30]


def test_a_request_that_breaks_the_contract_is_refused_before_it_is_queued(one_thread):
    request = body({"x": floats([1, 2])})
    request["inputs"][0]["data"].append(3)
    assert refusal(one_thread.http.post("/v2/models/echo3/infer", json=request), 400)
    assert "needs shape" in refusal(post(one_thread, "echo3", "submit", {"x": floats(1)}), 400)


def test_a_member_that_is_cancelled_or_times_out_strands_nobody(one_thread):
    before = runs(one_thread, "add3")
    stays = submit(one_thread, "add3", {"x": floats(1)})
    one_thread.http.delete(submit(one_thread, "add3", {"x": floats(2)}))
    late = post(one_thread, "add3", "infer", {"x": floats(3)}, timeout=1000)
    assert refusal(late, 503).startswith("Request timeout expired")
    assert data(post(one_thread, "add3", "infer", {"x": floats(4, 5)})) == {"y": [5, 6]}
    assert data(fetch(one_thread, stays)) == {"y": [2]}
    assert runs(one_thread, "add3") == before + 1


def test_no_reply_holds_stale_or_foreign_rows(one_thread, sdk):
    for x in (floats(*range(8)), floats(100), floats(*range(200, 208))):
        assert (sdk.infer("add", {"x": x})["y"] == x + 1).all()

    def caller(number):
        rng, later = np.random.default_rng(number), []
        for counter in range(100):
            x = number * 1000 + counter * 4 + np.arange(rng.integers(1, 5), dtype=np.float32)
            if counter % 20 == 0:
                later.append((x, sdk.submit("add", {"x": x})))
            elif counter % 20 == 1:
                request = body({"x": x}) | {"id": "the same for all"}
                reply = one_thread.http.post("/v2/models/add/infer", json=request)
                assert data(reply)["y"] == (x + 1).tolist()
            else:
                assert sdk.infer("add", {"x": x})["y"].tolist() == (x + 1).tolist()
        assert all(ticket.fetch()["y"].tolist() == (x + 1).tolist() for x, ticket in later)

    assert together(caller, range(16)) == [None] * 16


def test_requests_with_different_scalars_do_not_share_a_run(one_thread, sdk):
    before = runs(one_thread, "scale3")
    calls = [{"x": floats([1, 2]), "k": np.float32(k)} for k in (2, 3) * 3]
    results = together(partial(sdk.infer, "scale3"), calls)
    assert [result["y"].tolist() for result in results] == [[[2, 4]], [[3, 6]]] * 3
    assert runs(one_thread, "scale3") == before + 2


def test_a_model_that_mixes_rows_is_neither_joined_nor_split(one_thread, sdk):
    results = together(partial(sdk.infer, "normalized3"), [{"x": floats(x)} for x in (1, 2, 3)])
    assert [result["y"].tolist() for result in results] == [[1]] * 3
    assert sdk.infer("normalized3", {"x": floats(0, 0, 0, 0)})["y"].tolist() == [0.25] * 4


def test_a_scale_is_never_taken_over_another_callers_rows(sdk):
    calls = [{"x": floats(row)} for row in ([0.1, 0.2], [1000, 0], [5, 5])]
    small, *_ = together(partial(sdk.infer, "quantized3"), calls)
    np.testing.assert_allclose(small["y"], [[0.1004, 0.2]], atol=1e-4)


def test_strings_are_joined_by_their_count_and_not_by_a_wrong_shape(one_thread):
    def say(words, count):
        tensor = {"name": "x", "datatype": "BYTES", "shape": [count], "data": words}
        return one_thread.http.post("/v2/models/words3/infer", json={"inputs": [tensor]})

    wrong, first, second = together(say, [["hello"], ["hi"], ["a", ""]], [5, 1, 2])
    assert "BYTES [5]" in refusal(wrong, 400)
    assert (data(first), data(second)) == ({"y": ["hi"]}, {"y": ["a", ""]})


def test_the_verdict_is_in_the_log_and_the_config(one_thread):
    verdicts = {
        "add": "on: every output is row-wise",
        "normalized3": "off: Softmax node 'y' works across rows",
        "unbatched": "off: the settings say so",
    }
    with tritonclient.grpc.InferenceServerClient(one_thread.grpc_address) as triton:
        for name, verdict in verdicts.items():
            config = one_thread.http.get(f"/v2/models/{name}/config").json()
            assert config["parameters"]["batching"]["string_value"] == verdict
            assert (
                triton.get_model_config(name).config.parameters["batching"].string_value == verdict
            )
            assert f"  batch   {verdict}\n" in one_thread.output
        stats = triton.get_inference_statistics("add").model_stats[0]
        assert stats.execution_count == runs(one_thread, "add")


def test_a_seed_draws_the_same_whoever_shares_the_run_and_constants_go_to_all(one_thread, sdk):
    def draw(rows, seed):
        return sdk.infer("noisy3", {"x": np.zeros((rows, 2), np.float32)}, seed=seed)

    before = runs(one_thread, "noisy3")
    whole, split = draw(3, 7), draw(8, 7)
    seeded, *unseeded = results = together(draw, [1, 1, 1], [7, None, None])
    assert runs(one_thread, "noisy3") == before + 1 + 3 + 1
    assert (split["y"][:3] == whole["y"]).all()
    assert (seeded["y"] == whole["y"][:1]).all()
    assert len(np.unique([*split["y"], *(x["y"][0] for x in unseeded)])) == 20
    assert [x["version"] for x in (split, *results)] == [3] * 4


def test_a_window_ends_for_a_lone_caller(sdk):
    assert sdk.infer("windowed", {"x": floats(1)})["y"] == 2


def test_random_graphs_give_concurrent_callers_what_they_would_get_alone(tmp_path):
    graphs = {f"g{seed}": RowGraph(seed) for seed in range(1000, 1024)}
    for name, graph in graphs.items():
        (tmp_path / f"{name}.onnx").write_bytes(graph.model)
    (tmp_path / "model.toml").write_text("max_batch_size = 12\nwindow_ms = 300000")
    rng = np.random.default_rng(0)
    with Server(tmp_path, "--threads", "2") as server, Client(server.grpc_address) as client:
        for name, graph in graphs.items():
            calls = [graph.inputs(rng, n, rows) for n in (2, 5) for rows in (1, 4, 2, 3, 2)]
            if "are packed" in server.http.get(f"/v2/models/{name}/config").text:
                calls = calls[:2] + calls[-3:]  # one batch, whatever their order
            results = together(
                lambda inputs, seed, name=name: client.infer(name, inputs, seed=seed),
                calls,
                range(len(calls)),
            )
            alone = worker_of(graph.model, "reference")
            for seed, (inputs, got) in enumerate(zip(calls, results, strict=True)):
                assert_close(got, alone.execute_and_wait(inputs, seed=seed), 1e-3, least=1)
            assert graph.mixes or runs(server, name) == len(calls) // 5
    assert any(load_model(graph.model).samples for graph in graphs.values())


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"seed": -1}, "'seed' needs an integer from 0"),
        ({"seed": 1.5}, "'seed' needs an integer from 0"),
        ({"priority": "high"}, "'priority' needs an integer"),
        ({"timeout": True}, "'timeout' needs microseconds"),
        ({"sequence_id": "s" * 257}, "at most 256 characters"),
        ({"sequence_id": 1, "sequence_start": 1}, "'sequence_start' needs true or false"),
        ({"sequence_end": True}, "give a 'sequence_id'"),
    ],
)
def test_a_bad_parameter_is_named(one_thread, parameters, message):
    reply = post(one_thread, "add", "infer", {"x": floats(1)}, **parameters)
    assert message in refusal(reply, 400)


def test_the_largest_parameters_are_taken(one_thread):
    largest = dict.fromkeys(["seed", "priority", "timeout"], 2**64 - 1)
    assert data(post(one_thread, "add", "infer", {"x": floats(1)}, **largest)) == {"y": [2]}


@pytest.mark.parametrize(
    ("text", "message"),
    {
        "max_batch = 8": "unknown key 'max_batch'. Did you mean 'max_batch_size'",
        "Wrokers = 8": "Did you mean 'workers'",
        "zzz = 8": "the keys are versions, backend",
        "text = {poling = 'cls'}": "unknown key 'text.poling'. Did you mean 'pooling'",
        "image = {size = {hight = 8}}": "unknown key 'image.size.hight'. Did you mean 'height'",
        "[text]\nworkers = 1": "Move it above the first",
        "versions = []": "'versions' should be \"all\", how many",
        "backend = 'tpu'": "'backend' should be 'auto', 'cpu'",
        "max_batch_size = 0": "'max_batch_size' should be greater than 0, got 0",
        "window_ms = nan": "'window_ms' should be a finite number",
        "state = {s = 1}": "'state.s' should be a valid string",
        "batching": "Cannot read .*model.toml",
    }.items(),
)
def test_bad_settings_are_explained(tmp_path, text, message):
    (tmp_path / "model.toml").write_text(text)
    with pytest.raises(InvalidSettings, match=message):
        read_model_settings(ModelFile("m", 1, write_model(tmp_path / "1/model.onnx", adding(1))))
