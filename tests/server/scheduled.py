"""Models and calls for tests of scheduling, which wait for states and never for a set time."""

import json
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import numpy as np

from snoek_proto import DataType
from tests.server.harness import PATIENCE
from tests.server.models import ECHO, adding, write_model

# A batch starts when it is full, since the window outlasts the test.
IN_THREES = f"max_batch_size = 3\nwindow_ms = {PATIENCE * 1000}\n"

LAYERS = 300
SLOW = f"""g (int64[2] size) => (float y) <int64[2] square = {{128, 128}}> {{
    w = ConstantOfShape<value = float[1] {{0.0078125}}>(square)
    x0 = ConstantOfShape<value = float[1] {{1}}>(size)
    {" ".join(f"x{i + 1} = MatMul(x{i}, w)" for i in range(LAYERS))}
    y = ReduceMax<keepdims = 0>(x{LAYERS})
}}"""
BRIEF, ENDLESS = ({"size": np.array([rows, 128])} for rows in (1, 500_000))  # 5 TFLOP

LOOKUP = """g (int64[N] ids) => (float[N] y) <float[3] table = {10, 20, 30}> {
    y = Gather(table, ids)
}"""
COUNTER = """g (float[N] x, float[N] s, float[N] s_len) => (float[N] s_next, float[N] s_len_next)
    <float one = {1}> {
    s_next = Add(s, x)
    s_len_next = Add(s_len, one)
}"""
COUNTER_STATE = '[state]\ns = "s_next"\ns_len = "s_len_next"\n'
# Each step appends a digit, so the state spells out their order.
DIGITS = """g (int64[N] digit, int64[N] s) => (int64[N] s_next)
    <int64 ten = {10}, int64[10] digits = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9}> {
    shifted = Mul(s, ten)
    checked = Gather(digits, digit)
    s_next = Add(shifted, checked)
}"""

MODELS = {
    "add": (adding(1), ""),
    "lookup": (LOOKUP, ""),
    "echo3": (ECHO, IN_THREES),
    "add3": (adding(1), IN_THREES),
    "lookup3": (LOOKUP, IN_THREES),
    "eight_bytes": (adding(1), IN_THREES + "max_queue_bytes = 8"),
    "impatient": (adding(1), IN_THREES + "timeout_ms = 20"),
    "windowed": (adding(1), "window_ms = 20"),
    "unbatched": (adding(1), "batching = false"),
    "scale3": ("g (float[N, 2] x, float k) => (float[N, 2] y) { y = Mul(x, k) }", IN_THREES),
    "noisy3": (
        """g (float[N, 2] x) => (float[N, 2] y, float version) <float three = {3}> {
            y = RandomNormalLike(x)
            version = Identity(three)
        }""",
        IN_THREES,
    ),
    "normalized3": ("g (float[N] x) => (float[N] y) { y = Softmax<axis = 0>(x) }", IN_THREES),
    "quantized3": (
        """g (float[N, 2] x) => (float[N, 2] y) {
            q, scale, zero = DynamicQuantizeLinear(x)
            y = DequantizeLinear(q, scale, zero)
        }""",
        IN_THREES,
    ),
    "words3": ("g (string[N] x) => (string[N] y) { y = Identity(x) }", IN_THREES),
    "filled": ("g (int64[1] n) => (float[N] y) { y = ConstantOfShape(n) }", ""),
    "counter": (COUNTER, COUNTER_STATE),
    "counter3": (COUNTER, IN_THREES + COUNTER_STATE),
    "digits": (DIGITS, 'window_ms = 2\nstate = {s = "s_next"}'),
    "slow": (SLOW, ""),
    "narrow": (SLOW, "max_queue_size = 2\nmax_queue_seconds = 0"),
}


def write_models(folder, models=MODELS):
    for name, (graph, settings) in models.items():
        write_model(folder / name / "1/model.onnx", graph)
        (folder / name / "model.toml").write_text(settings)
    return folder


def floats(*values):
    return np.array(values, np.float32)


def body(inputs, **parameters):
    tensors = [
        {"name": name, "datatype": DataType.of(x.dtype), "shape": x.shape, "data": x.tolist()}
        for name, x in inputs.items()
    ]
    tensors = [tensor | {"data": np.ravel(tensor["data"]).tolist()} for tensor in tensors]
    return {"inputs": tensors, "parameters": parameters}


def post(server, model, verb, inputs, headers=None, **parameters):
    content = json.dumps(body(inputs, **parameters))  # which, unlike httpx, writes NaN
    return server.http.post(f"/v2/models/{model}/{verb}", content=content, headers=headers)


def submit(server, model, inputs, **parameters):
    reply = post(server, model, "submit", inputs, **parameters)
    assert reply.status_code == 202, reply.text
    return f"/v2/tickets/{reply.json()['ticket']}"


def fetch(server, ticket):
    return server.http.post(f"{ticket}/fetch?wait={PATIENCE}")


def data(reply):
    assert reply.status_code == 200, reply.text
    return {output["name"]: output["data"] for output in reply.json()["outputs"]}


def refusal(reply, status):
    assert reply.status_code == status, reply.text
    assert ("Retry-After" in reply.headers) == (status == 503)
    return reply.json()["error"]


def runs(server, model):
    return server.http.get(f"/v2/models/{model}/stats").json()["model_stats"][0]["execution_count"]


def together(function, *columns):
    """Each call's result, or its error."""
    with ThreadPoolExecutor(len(columns[0])) as threads:
        calls = [threads.submit(function, *row) for row in zip(*columns, strict=True)]
    return [call.exception() or call.result() for call in calls]


def until(condition):
    end = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < end
        time.sleep(0.005)


@contextmanager
def occupied(server, model="slow"):
    """Keep the one thread on a run of this model that is far too long to end by itself."""
    ticket = submit(server, model, ENDLESS)
    try:
        until(lambda: server.http.get(ticket).json() == {"state": "running"})
        yield ticket
        assert server.http.get(ticket).json() == {"state": "running"}
    finally:
        server.http.delete(ticket)


def send_unread(server, path, content=""):
    """POST, and return the open connection without reading from it."""
    host, port = server.http_address.rsplit(":", 1)
    connection = socket.create_connection((host, int(port)))
    head = f"POST {path} HTTP/1.1\r\nHost: {host}\r\nContent-Length: {len(content)}\r\n\r\n"
    connection.sendall((head + content).encode())
    return connection
