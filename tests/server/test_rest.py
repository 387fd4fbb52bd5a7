import codecs
import gzip
import http.client
import json
import zlib

import numpy as np
import pytest

from snoek_proto.inference import MAX_REQUEST_BYTES
from tests.server.harness import shell
from tests.server.models import AWKWARD_NAME, GRAPHS

ECHO = "/v2/models/echo/infer"
LENGTH = "Inference-Header-Content-Length"


def tensor(name="x", **changes):
    return {"name": name, "datatype": "FP32", "shape": [1, 2], "data": [1, 2], **changes}


def request(*tensors, **fields):
    return json.dumps({"inputs": tensors or [tensor()], **fields}).encode()


def binary(size, raw, **changes):
    head = request(tensor(data=None, parameters={"binary_data_size": size}) | changes)
    return {"content": head + raw, "headers": {LENGTH: str(len(head))}}


def assert_refused(server, reply, status, *fragments):
    assert reply.status_code == status
    assert reply.headers["content-type"] == "application/json"
    assert list(reply.json()) == ["error"]
    for fragment in fragments:
        assert fragment in reply.json()["error"]
    assert server.http.post(ECHO, content=request()).status_code == 200


def test_health(server):
    assert server.http.get("/v2/health/live").json() == {"live": True}
    assert server.http.get("/v2/health/ready").json() == {"live": True, "ready": True}
    assert server.http.get("/v2/models/echo/ready").json() == {"name": "echo", "ready": True}


def test_metadata(server):
    extensions = server.http.get("/v2").json()["extensions"]
    assert extensions == [
        "binary_tensor_data",
        "model_configuration",
        "schedule_policy",
        "sequence",
    ]
    assert server.http.get("/v2/models/add/versions/9").json() == {
        "name": "add",
        "versions": ["9", "10"],
        "platform": "onnx_onnxv1",
        "inputs": [{"name": "x", "datatype": "FP32", "shape": [-1]}],
        "outputs": [{"name": "y", "datatype": "FP32", "shape": [-1]}],
    }


def test_config_has_numbers_as_numbers(server):
    config = server.http.get("/v2/models/echo/config").json()
    assert config["max_batch_size"] == 0
    assert config["input"] == [{"name": "x", "data_type": "TYPE_FP32", "dims": [-1, 2]}]


@pytest.mark.parametrize(
    "label", [None, "application/octet-stream", "application/x-www-form-urlencoded"]
)
def test_content_type_is_ignored(server, label):
    headers = {"Content-Type": label} if label else {}
    reply = server.http.post(ECHO, content=request(id="é\r\n", model_name="x"), headers=headers)
    assert reply.headers["content-type"] == "application/json"
    assert reply.json() == {
        "model_name": "echo",
        "model_version": "1",
        "id": "é\r\n",
        "outputs": [tensor("y")],
    }


GOOD_BODIES = {
    "byte-order mark": (codecs.BOM_UTF8 + request(), {}),
    "gzip": (gzip.compress(request()), {"Content-Encoding": "gzip"}),
    "deflate": (zlib.compress(request()), {"Content-Encoding": "deflate"}),
    "all of it is the header": (request(), {LENGTH: str(len(request()))}),
    "nulls": (request(id=None, outputs=None, parameters=None), {}),
    "no sequence": (request(parameters={"sequence_id": 0, "sequence_start": False}), {}),
}


@pytest.mark.parametrize(("body", "headers"), GOOD_BODIES.values(), ids=list(GOOD_BODIES))
def test_accepted_bodies(server, body, headers):
    assert server.http.post(ECHO, content=body, headers=headers).json()["outputs"] == [tensor("y")]


@pytest.mark.parametrize(
    ("datatype", "dtype", "data"),
    [
        ("FP32", np.float32, [[1234567.5, 0.1], [7e-07, 3]]),
        ("FP64", np.float64, [[0.1234567890123456]]),
        ("INT64", np.int64, [[2**53 + 1, -(2**63)]]),
        ("UINT64", np.uint64, [[2**64 - 1, 1]]),
        ("FP32", np.float32, [[], []]),
    ],
)
def test_numbers_come_back_exactly(server, datatype, dtype, data):
    sent = np.array(data, dtype)
    body = request(tensor(datatype=datatype, shape=sent.shape, data=data))
    reply = server.http.post(f"/v2/models/echo_{datatype}/infer", content=body)
    (output,) = reply.json()["outputs"]
    assert output["shape"] == list(sent.shape)
    assert np.array(output["data"], dtype).tobytes() == sent.tobytes()


def test_non_finite_outputs_are_strings(server):
    body = request(tensor(shape=[3], data=[-1, 0, 1]))
    reply = server.http.post("/v2/models/log/infer", content=body)
    assert reply.json()["outputs"][0]["data"] == ["NaN", "-Infinity", 0]


def test_scalars(server):
    body = request(tensor(), tensor("k", shape=[], data=[3]))
    outputs = server.http.post("/v2/models/scale/infer", content=body).json()["outputs"]
    assert outputs == [tensor("y", data=[3, 6]), tensor("square", shape=[], data=[9])]


def test_each_output_takes_the_form_and_place_asked_for(server):
    outputs = [{"name": "product"}, {"name": "sum", "parameters": {"binary_data": False}}]
    wishes = {"outputs": outputs, "parameters": {"binary_data_output": True}}
    body = request(tensor("a"), tensor("b"), **wishes)
    reply = server.http.post("/v2/models/pair/infer", content=body)
    split = int(reply.headers[LENGTH])
    product, total = json.loads(reply.content[:split])["outputs"]
    assert product["parameters"] == {"binary_data_size": 8}
    assert reply.content[split:] == np.array([1, 4], np.float32).tobytes()
    assert total == tensor("sum", data=[2, 4])


@pytest.mark.parametrize(("path", "version", "y"), [("add", "10", 2), ("add/versions/9", "9", 1)])
def test_versions(server, path, version, y):
    body = request(tensor(shape=[1], data=[0]))
    reply = server.http.post(f"/v2/models/{path}/infer", content=body).json()
    assert (reply["model_version"], reply["outputs"][0]["data"]) == (version, [y])


BAD_BODIES = {
    "empty": (b"", "Invalid JSON"),
    "cut short": (request()[:-5], "Invalid JSON"),
    "not UTF-8": (b'{"id": "\xff", "inputs": []}', "Invalid JSON"),
    "bottomless": (b'{"inputs": [{"data": ' + b"[" * 100_000, "Invalid JSON"),
    "a list": (b"[]", "should be an object, got []"),
    "inputs as object": (request(inputs={}), "'inputs'"),
    "no datatype": (request({"name": "x", "shape": [1]}), "'inputs.0.datatype'"),
    "shape as string": (request(tensor(shape="2")), "'inputs.0.shape'"),
    "fractional shape": (request(tensor(shape=[1.5, 2])), "got 1.5"),
    "object in data": (request(tensor(data=[{"b64": "AA=="}, 1])), "numbers as its data"),
    "unknown datatype": (request(tensor(datatype="STRING")), "got 'STRING'"),
    "no data": (request(tensor(data=None)), "got neither"),
    "too many values": (request(tensor(data=[1, 2, 3])), "needs 2 values, got 3"),
    "wrong name": (request(tensor("z")), "Unknown input 'z'; the inputs are ['x']"),
    "missing input": (request(inputs=[]), "Missing input 'x'"),
    "input twice": (request(tensor(), tensor()), "'x' is given twice"),
    "wrong type": (request(tensor(datatype="FP64")), "needs type FP32, got FP64"),
    "wrong rank": (request(tensor(shape=[2])), "needs shape [N, 2], got [2]"),
    "wrong size": (request(tensor(shape=[2, 1])), "needs shape [N, 2], got [2, 1]"),
    "unknown output": (request(outputs=[{"name": "nope"}]), "'nope'; the outputs are ['y']"),
    "output twice": (request(outputs=[{"name": "y"}] * 2), "'y' is given twice"),
    "sequence": (
        request(parameters={"sequence_id": 7}),
        "has no state, so it takes no 'sequence_id'",
    ),
    "classification": (
        request(outputs=[{"name": "y", "parameters": {"classification": 3}}]),
        "does not support the classification",
    ),
    "shared memory": (
        request(tensor(data=None, parameters={"shared_memory_region": "r"})),
        "does not support shared memory",
    ),
}


@pytest.mark.parametrize(("body", "says"), BAD_BODIES.values(), ids=list(BAD_BODIES))
def test_bad_bodies(server, body, says):
    assert_refused(server, server.http.post(ECHO, content=body), 400, says)


def encoded(body, encoding):
    return {"content": body, "headers": {"Content-Encoding": encoding}}


BAD_FRAMING = {
    "wrong byte count": (binary(7, bytes(7)), "needs 8 bytes, got 7"),
    "bytes missing": (binary(8, bytes(7)), "the 8 bytes of its 'binary_data_size'"),
    "bytes left over": (binary(8, bytes(9)), "declare 8 bytes after the JSON, got 9"),
    "negative size": (binary(-8, bytes(8)), "got -8"),
    "data twice": (binary(8, bytes(8), data=[1, 2]), "got both"),
    **{
        f"header of {length}": ({"content": request(), "headers": {LENGTH: length}}, LENGTH)
        for length in ("-1", "0", "ten", "9999")
    },
    "unknown encoding": (encoded(request(), "br"), "gzip or deflate, got 'br'"),
    "not gzip": (encoded(request(), "gzip"), "not valid gzip"),
    "gzip cut short": (encoded(gzip.compress(request())[:-4], "gzip"), "complete gzip"),
}


@pytest.mark.parametrize(("message", "says"), BAD_FRAMING.values(), ids=list(BAD_FRAMING))
def test_bad_framing(server, message, says):
    assert_refused(server, server.http.post(ECHO, **message), 400, says)


def test_axes_that_share_a_name_must_agree(server):
    body = request(tensor("a"), tensor("b", shape=[2, 2], data=[1, 2, 3, 4]))
    assert_refused(server, server.http.post("/v2/models/pair/infer", content=body), 400, "'N'")


def test_an_index_out_of_range(server):
    body = request(tensor("ids", datatype="INT64", shape=[1], data=[3]))
    assert_refused(server, server.http.post("/v2/models/lookup/infer", content=body), 400, "3")


@pytest.mark.parametrize(
    ("path", "status", "says"),
    [
        ("/v2/models/nope", 404, "Request for unknown model 'nope'"),
        ("/v2/models/nope/ready", 404, "'echo'"),
        ("/v2/models/add/versions/1/config", 404, "the versions are ['9', '10']"),
        ("/docs", 404, "Not Found"),
        (ECHO, 405, "Method Not Allowed"),
    ],
)
def test_wrong_addresses(server, path, status, says):
    assert_refused(server, server.http.get(path), status, says)


def test_an_oversized_body_is_refused_before_it_is_sent(server):
    connection = http.client.HTTPConnection(server.http_address)
    connection.request("POST", ECHO, headers={"Content-Length": MAX_REQUEST_BYTES + 1})
    assert connection.getresponse().status == 413
    connection.close()


def test_the_limit_holds_without_a_declared_length(server):
    chunks = iter([bytes(MAX_REQUEST_BYTES), b" "])
    assert_refused(server, server.http.post(ECHO, content=chunks), 413, "64 MiB")


def test_the_limit_applies_after_inflation(server):
    full = request().ljust(MAX_REQUEST_BYTES)
    assert server.http.post(ECHO, **encoded(gzip.compress(full, 1), "gzip")).status_code == 200
    reply = server.http.post(ECHO, **encoded(gzip.compress(full + b" ", 1), "gzip"))
    assert_refused(server, reply, 413, "64 MiB")


def test_a_caller_who_leaves_mid_body_disturbs_nobody(server):
    connection = http.client.HTTPConnection(server.http_address)
    connection.request("POST", ECHO, body=b"{", headers={"Content-Length": 100})
    connection.close()
    assert server.http.post(ECHO, content=request()).status_code == 200
    assert server.errors == ""


def test_every_printed_curl_line_works(server):
    replies = [json.loads(shell(line)) for line in server.curl_lines]
    assert {f"{r['model_name']}/{r['model_version']}" for r in replies} == set(GRAPHS)
    assert f"{AWKWARD_NAME}, version 1" in server.output
    assert max(map(len, server.curl_lines)) < 600
