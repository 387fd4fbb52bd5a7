"""Bodies that are too large for the event loop."""

import gzip
import os
import select
import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pytest

from snoek_proto.inference import MAX_REQUEST_BYTES
from snoek_server.in_flight import MAX_BYTES_IN_FLIGHT, MODEST_BYTES
from tests.server.harness import PATIENCE
from tests.server.scheduled import until
from tests.server.test_fast_path import connected, head
from tests.server.test_rest import ECHO, LENGTH, assert_refused, binary, request, tensor

X = np.random.default_rng(0).standard_normal((100_000, 2), np.float32)
LARGE = request(tensor(shape=X.shape, data=X.ravel().tolist()))


@pytest.mark.parametrize(
    "sent",
    [
        {"content": LARGE},
        {"content": gzip.compress(LARGE, 1), "headers": {"Content-Encoding": "gzip"}},
        {"content": request(inputs={"x": X.tolist()})},
        binary(X.nbytes, X.tobytes(), shape=X.shape),
    ],
    ids=["flat", "gzip", "plain", "binary"],
)
def test_large_tensors_come_back_exactly(server, sent):
    outputs = server.http.post(ECHO, **sent).json()["outputs"]
    data = outputs["y"] if isinstance(outputs, dict) else outputs[0]["data"]
    assert np.array(data, np.float32).tobytes() == X.tobytes()


def test_32_mib_in_binary(server):
    raw = np.random.default_rng(0).bytes(32 * 2**20)
    fields = tensor(shape=[2**22, 2], data=None, parameters={"binary_data_size": len(raw)})
    text = request(fields, parameters={"binary_data_output": True})
    reply = server.http.post(ECHO, content=text + raw, headers={LENGTH: str(len(text))})
    assert reply.content[int(reply.headers[LENGTH]) :] == raw


@pytest.mark.parametrize(
    ("body", "says"),
    [(LARGE[:-9], "Invalid JSON"), (b"[" * 2 * MODEST_BYTES, "recursion limit")],
    ids=["cut short", "bottomless"],
)
def test_large_mistakes_are_explained(server, body, says):
    assert_refused(server, server.http.post(ECHO, content=body), 400, says)


def helper_of(server):
    assert server.http.post(ECHO, content=LARGE).status_code == 200
    if not (lists := [*Path(f"/proc/{server.process.pid}/task").glob("*/children")]):
        pytest.skip("needs Linux's lists of children")
    (helper,) = " ".join(map(Path.read_text, lists)).split()
    return int(helper)


def test_others_are_served_while_json_just_under_the_limit_is_parsed(server):
    """The parser is stopped for the time, so that nothing depends on its speed."""
    count = (MAX_REQUEST_BYTES - 20) // 16
    body = b'{"inputs":{"x":[%b1]}}' % (b"1.0000000000000," * (count - 1))
    os.kill(helper := helper_of(server), signal.SIGSTOP)
    with ThreadPoolExecutor(1) as thread:
        try:
            large = thread.submit(server.http.post, "/v2/models/total/infer", content=body)
            for _ in range(200):
                assert server.http.post(ECHO, content=request()).status_code == 200
            assert not large.done()
        finally:
            os.kill(helper, signal.SIGCONT)
    assert large.result().json()["outputs"] == {"y": count}


def test_a_helper_that_died_is_replaced(server):
    os.kill(helper := helper_of(server), signal.SIGKILL)
    until(
        lambda: (
            ") Z " in Path(f"/proc/{helper}/stat").read_text()
            and len([*Path(f"/proc/{helper}/task").iterdir()]) == 1
        )
    )
    assert helper_of(server) != helper


def test_the_bytes_in_flight_are_bounded(server):
    almost = head(ECHO, {"Content-Length": MAX_REQUEST_BYTES}) + bytes(MAX_REQUEST_BYTES - 1)
    with ExitStack() as stack:
        count = MAX_BYTES_IN_FLIGHT // MAX_REQUEST_BYTES + 1
        connections = [stack.enter_context(connected(server)) for _ in range(count)]
        for connection in connections:
            connection.send(almost)
        (answered, *_), _, _ = select.select([x.socket for x in connections], [], [], PATIENCE)
        assert answered.recv(100).startswith(b"HTTP/1.1 503")
        assert server.http.post(ECHO, content=request()).status_code == 200
    until(lambda: server.http.post(ECHO, content=LARGE).status_code == 200)
