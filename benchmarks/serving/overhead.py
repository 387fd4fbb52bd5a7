"""What Snoek's front end adds to real models, and how it moves large tensors."""

import os
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from statistics import NormalDist, mean, median
from time import perf_counter, sleep

import grpc
import numpy as np
import onnx

from benchmarks.serving import sdk
from benchmarks.serving.beside_peers import wait_for
from benchmarks.serving.http_load import Connection, Feed, framed, message
from benchmarks.serving.servers import LOAD_CORE, SERVER_CORE, SETUPS, Running, running
from snoek_client import Client
from snoek_engine import WorkerConfig, create_worker, load_model
from snoek_proto import grpc_codec
from snoek_proto.inference import MAX_REQUEST_BYTES

ECHO = "g (float[N] x) => (float[N] y) { y = Identity(x) }"
TOTAL = "g (float[N] x) => (float y) { y = ReduceSum<keepdims = 0>(x) }"


def report_models(models: Path, seconds: float) -> None:
    print("| Requests | Format | The engine alone, ms | Through the server, ms | Added |")
    print("|---|---|--:|--:|--:|")
    cases = [
        ("resnet50", "one image", _rows(models / "resnet50", 4), ["binary", "SDK"]),
        ("minilm", "8 to 128 tokens", _sentences(), ["binary", "JSON", "SDK"]),
        ("minilm", "short sentences", _rows(models / "minilm", 32), ["binary", "JSON", "SDK"]),
    ]
    for name, what, feeds, forms in cases:
        path = models / name / "1/model.onnx"
        with (
            create_worker(load_model(path), "cpu", WorkerConfig(threads=1)) as worker,
            _serving(path, feeds[0]) as (server, http),
            Client(f"127.0.0.1:{server.grpc_port}") as client,
        ):
            for form in forms:
                connection = sdk.Caller(client) if form == "SDK" else http
                messages, turns = [x if form == "SDK" else message(x, form) for x in feeds], []
                for feed, request in zip(feeds, messages, strict=True):
                    expected = next(iter(worker.execute_and_wait(feed).values()))
                    np.testing.assert_allclose(connection.ask(request), expected.ravel(), atol=1e-4)
                end = perf_counter() + seconds
                while perf_counter() < end:
                    with _on_the_servers_core():
                        worker.execute_and_wait(feeds[-1])  # each side first refills the caches
                        start = perf_counter()
                        for feed in feeds:
                            worker.execute_and_wait(feed)
                        alone = (perf_counter() - start) / len(feeds)
                    connection.timed(messages[-1])
                    turns.append((alone, mean(map(connection.timed, messages))))
                alone, served = 1000 * np.median(turns, 0)
                added = median(b / a - 1 for a, b in turns)
                print(f"| `{name}`, {what} | {form} | {alone:.2f} | {served:.2f} | {added:.1%} |")


def report_large() -> None:
    print("| Measure | Result |\n|---|---|")
    one, feed = (
        {"x": np.ones(1, np.float32)},
        {"x": np.random.default_rng(0).random(2**23, np.float32)},
    )
    with _serving_graph(ECHO, one) as (server, connection):
        request, address = message(feed, "binary"), f"127.0.0.1:{server.grpc_port}"
        np.testing.assert_array_equal(connection.ask(request), feed["x"])
        for name, seconds in [
            ("REST", median(connection.timed(request) for _ in range(15))),
            ("unary gRPC", _unary(address, feed)),
            ("the SDK", sdk.round_trip(address, "model", feed)),
        ]:
            rate = f"{feed['x'].nbytes / seconds / 1e6:,.0f} MB/s each way"
            print(f"| 32 MiB there and back, through {name} | {1000 * seconds:.0f} ms: {rate} |")

    with _serving_graph(TOTAL, one) as (server, connection), ThreadPoolExecutor(1) as thread:
        other, small = Connection(server.http_port), message(one, "JSON")
        for value in (b"0.12345678,", b"0,"):
            count = (MAX_REQUEST_BYTES - 32) // len(value)
            body = b'{"inputs":{"x":[%b0]}}' % (value * count)
            large, waits = thread.submit(other.timed, framed("/v2/models/model/infer", body)), []
            while not large.done():
                waits.append(connection.timed(small))
                sleep(0.002)
            print(
                f"| 64 MiB of JSON, {count / 1e6:.0f} million numbers | {large.result():.1f} s; "
                f"another caller of the model waits {1000 * median(waits):.2f} ms at the median, "
                f"and {1000 * max(waits):.0f} at most |"
            )
        other.socket.close()


def _unary(address: str, feed: Feed) -> float:
    """The median seconds of a ModelInfer that is encoded already, and left undecoded."""
    wire, times = grpc_codec.encode_request("model", "", feed).SerializeToString(), []
    with grpc.insecure_channel(address, [("grpc.max_receive_message_length", -1)]) as channel:
        call = channel.unary_unary(f"/{grpc_codec.SERVICE}/ModelInfer")
        for _ in range(7):
            start = perf_counter()
            call(wire)
            times.append(perf_counter() - start)
    return median(times)


def _sentences() -> list[Feed]:
    """Random tokens. Lengths of text are roughly log-normal: here the median is 30."""
    rng, spread = np.random.default_rng(0), NormalDist(np.log(30), 0.6)
    lengths = np.exp([spread.inv_cdf((i + 0.5) / 64) for i in range(64)]).clip(8, 128).astype(int)
    return [
        {"input_ids": ids, "attention_mask": ids * 0 + 1, "token_type_ids": ids * 0}
        for ids in (rng.integers(1000, 20000, (1, length)) for length in rng.permutation(lengths))
    ]


def _rows(folder: Path, count: int) -> list[Feed]:
    """Single rows of the model's batch sample, with no padding."""
    batch = dict(np.load(folder / "samples/batch.npz"))
    rows = [{name: x[row : row + 1] for name, x in batch.items()} for row in range(count)]
    if "attention_mask" not in batch:
        return rows
    return [{name: x[:, : row["attention_mask"].sum()] for name, x in row.items()} for row in rows]


@contextmanager
def _on_the_servers_core() -> Iterator[None]:
    os.sched_setaffinity(0, {SERVER_CORE})
    yield
    os.sched_setaffinity(0, {LOAD_CORE})


@contextmanager
def _serving(path: Path, feed: Feed) -> Iterator[tuple[Running, Connection]]:
    with running(SETUPS[0], path) as server:
        wait_for(server, lambda: Connection(server.http_port).timed(message(feed, "binary")))
        with (connection := Connection(server.http_port)).socket:
            yield server, connection


@contextmanager
def _serving_graph(graph: str, feed: Feed) -> Iterator[tuple[Running, Connection]]:
    model = onnx.parser.parse_model('<ir_version: 10, opset_import: ["" : 21]>' + graph)
    with tempfile.NamedTemporaryFile(suffix=".onnx") as file:
        onnx.save(model, file.name)
        with _serving(Path(file.name), feed) as serving:
            yield serving
