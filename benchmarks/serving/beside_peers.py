"""A tiny model, where the front end is the whole cost: every server, format and load in turn."""

import sys
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import median

import numpy as np

from benchmarks.serving import grpc_floor, grpc_load, http_load, sdk
from benchmarks.serving.http_load import Feed, Result
from benchmarks.serving.servers import Running, Setup, running
from snoek_engine import create_worker, load_model

CROWD = 64

Key = tuple[Setup, str, int]  # with a format and a number of connections


def report(folder: Path, setups: list[Setup], rounds: int, seconds: int) -> None:
    path, batch = folder / "1/model.onnx", dict(np.load(folder / "samples/batch.npz"))
    with create_worker(load_model(path), "reference") as worker:
        expected = next(iter(worker.execute_and_wait(batch).values()))
    feeds = [{name: x[row : row + 1] for name, x in batch.items()} for row in range(len(expected))]

    results: dict[Key, list[Result]] = defaultdict(list)
    for setup in setups * rounds:  # in turns, so that all share the machine's noise
        print(setup, file=sys.stderr)
        with running(setup, path) as server:
            try:
                for key, result in _measure(setup, server, feeds, expected, seconds):
                    results[key].append(result)
            except ConnectionError as error:  # Triton now and then dies under gRPC load
                if setup is setups[0]:
                    raise
                print(f"{setup} lost the rest of a round: {error}\n")

    print(f"| Server | Format | Alone: median ms | {CROWD}: requests a second | {CROWD}: p99 ms |")
    print("|---|---|--:|--:|--:|")
    rates, latencies = {}, {}
    for setup, form in dict.fromkeys(key[:2] for key in results if key[2] == CROWD):
        alone, crowd = results[setup, form, 1], results[setup, form, CROWD]
        least, *_, most = sorted([x.rate for x in crowd] * 2)
        rate = rates[setup, form] = median(x.rate for x in crowd)
        latency = latencies[setup, form] = median(x.p50_ms for x in alone)
        p99 = median(x.p99_ms for x in crowd)
        spread = f"{rate:,.0f} ({least:,.0f} to {most:,.0f})"
        print(f"| {setup} | {form} | {latency:.3f} | {spread} | {p99:.1f} |")
    with grpc_floor.running() as port:
        one = [grpc_load.message(feeds[0])]
        _, crowd, alone = (
            grpc_load.closed_loop(port, False, one, n, seconds) for n in (CROWD, CROWD, 1)
        )
    figures = f"{alone.p50_ms:.3f} | {crowd.rate:,.0f} | {crowd.p99_ms:.1f}"
    print(f"| grpcio alone, doing nothing | gRPC | {figures} |")

    ours, theirs = setups[0], [key for key in rates if key[0] != setups[0]]
    if rest := [key for key in theirs if "gRPC" not in key[1]]:
        ratio = rates[ours, "JSON"] / max(map(rates.get, rest))
        print(f"\nJSON, {CROWD} connections: {ratio:.2f} times the best peer's requests a second.")
        ratio = latencies[ours, "JSON"] / min(map(latencies.get, rest))
        print(f"JSON, one connection: {ratio:.2f} times the lowest median latency of a peer.")
    if triton := [key for key in theirs if "gRPC" in key[1] and key[0].server == "Triton"]:
        ratio = rates[ours, "SDK tasks"] / max(map(rates.get, triton))
        print(f"SDK, {CROWD} tasks: {ratio:.2f} times Triton's best over gRPC.")


def _measure(
    setup: Setup, server: Running, feeds: list[Feed], expected: np.ndarray, seconds: int
) -> Iterator[tuple[Key, Result]]:
    for form in setup.formats:
        if not form.startswith("SDK"):  # it is checked by its own tests
            ask = _asker(server, form)
            wait_for(server, lambda ask=ask: ask(feeds[0]))
            with ThreadPoolExecutor(8) as threads:  # at once, so that batching is checked too
                np.testing.assert_allclose([*threads.map(ask, feeds)], expected, atol=1e-4)
        _load(server, form, feeds, CROWD, 1)
        for connections, time_given in (1, 1), (CROWD, seconds):
            yield (setup, form, connections), _load(server, form, feeds, connections, time_given)


def wait_for(server: Running, call: Callable[[], object]) -> None:
    end = time.monotonic() + 300  # Snoek's first start on a machine compiles its kernels
    while True:
        try:
            call()
            return
        except OSError as error:
            if server.process.poll() is not None or time.monotonic() > end:
                sys.exit(f"The server does not answer: {error}\n{server.log.read_text()}")
            time.sleep(0.2)


def _asker(server: Running, form: str) -> Callable[[Feed], np.ndarray]:
    def ask(feed: Feed) -> np.ndarray:
        if "gRPC" in form:
            connection = grpc_load.Connection(server.grpc_port, form == "gRPC stream")
            request = grpc_load.message(feed)
        else:
            connection = http_load.Connection(server.http_port)
            request = http_load.message(feed, form)
        with connection.socket:
            return connection.ask(request)

    return ask


def _load(server: Running, form: str, feeds: list[Feed], connections: int, seconds: int) -> Result:
    if form.startswith("SDK"):
        address, way = f"127.0.0.1:{server.grpc_port}", form.removeprefix("SDK ")
        return Result(*sdk.rate(address, "model", feeds, connections, seconds, way))
    if "gRPC" in form:
        messages, streaming = [*map(grpc_load.message, feeds)], form == "gRPC stream"
        return grpc_load.closed_loop(server.grpc_port, streaming, messages, connections, seconds)
    messages = [http_load.message(feed, form) for feed in feeds]
    return http_load.closed_loop(server.http_port, messages, connections, seconds)
