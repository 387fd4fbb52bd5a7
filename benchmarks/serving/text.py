"""Text in, vector out: Snoek beside a FastAPI app on ONNX Runtime, with the same tokenizer."""

import base64
import json
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from functools import partial
from http.client import HTTPConnection
from pathlib import Path
from statistics import median

import numpy as np

from benchmarks.serving import http_load
from benchmarks.serving.beside_peers import wait_for
from benchmarks.serving.servers import Running, Setup, running
from benchmarks.texts import TEXTS

CALLERS = 16
PATH = "/v1/embeddings"
LEAST_COSINE = 0.9999
SETUPS = [
    *(Setup("FastAPI", size, ("text",)) for size in (1, CALLERS)),
    Setup("Snoek", None, ("text",)),
    Setup("Snoek", None, ("text",), ("--precision", "fast")),
]
# As OpenAI's client asks.
BODIES = [
    json.dumps({"input": text, "model": "model", "encoding_format": "base64"}).encode()
    for text in TEXTS
]


def report(folder: Path, rounds: int, seconds: int) -> None:
    messages = [http_load.framed(PATH, body) for body in BODIES]
    with ExitStack() as stack:
        servers = {x: stack.enter_context(running(x, folder / "1/model.onnx")) for x in SETUPS}
        for server in servers.values():
            wait_for(server, partial(_embed, server, BODIES[0]))
        expected = np.array([_embed(servers[SETUPS[0]], body) for body in BODIES])
        errors = {setup: _checked(setup, server, expected) for setup, server in servers.items()}
        results: dict[Setup, list[http_load.Result]] = {setup: [] for setup in SETUPS}
        for _ in range(rounds):  # they take turns, and are idle meanwhile
            for setup, server in servers.items():
                result = http_load.closed_loop(server.http_port, messages, CALLERS, seconds)
                results[setup].append(result)
                _embed(server, BODIES[0])  # by now it has finished what the callers left

    rates = {setup: median(x.rate for x in found) for setup, found in results.items()}
    best = max(rate for setup, rate in rates.items() if setup.server != "Snoek")
    print(f"| {CALLERS} callers | A second | Times the best peer | p99, ms | 1 - cosine |")
    print("|---|---|---|---|---|")
    for setup, rate in rates.items():
        p99 = median(x.p99_ms for x in results[setup])
        print(f"| {setup} | {rate:.0f} | {rate / best:.2f} | {p99:.0f} | {errors[setup]:.0e} |")


def _checked(setup: Setup, server: Running, expected: np.ndarray) -> float:
    """Under the same crowd, which also warms it. Gives the worst distance from ONNX Runtime."""
    with ThreadPoolExecutor(CALLERS) as callers:
        got = np.array([*callers.map(partial(_embed, server), BODIES * 3)])
    wanted = np.tile(expected, (3, 1))
    # For unit vectors this is 1 - cosine, and it also notices any that is not one.
    error = float(((got - wanted) ** 2).sum(1).max() / 2)
    if not error < 1 - LEAST_COSINE:
        sys.exit(f"{setup} gives wrong embeddings: 1 - cosine is {error}.")
    return error


def _embed(server: Running, body: bytes) -> np.ndarray:
    with closing(HTTPConnection("127.0.0.1", server.http_port)) as connection:
        connection.request("POST", PATH, body)
        reply = connection.getresponse()
        if reply.status != 200:
            raise ConnectionError(reply.read().decode())
        return np.frombuffer(base64.b64decode(json.load(reply)["data"][0]["embedding"]), np.float32)
