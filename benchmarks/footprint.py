"""What a server costs beside its runs: python -m benchmarks.footprint [NAME ...]."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import psutil

from snoek_client import Client
from snoek_engine import WorkerConfig, create_worker, load_model

MODELS = Path(__file__).with_name("models")
IDLE_SECONDS = 3
SHAPES, WORKERS = 5000, 8


@contextmanager
def served(name: str, **environment: str) -> Iterator[tuple[psutil.Process, float]]:
    """A server that has answered the model's sample, and the seconds from its launch to that."""
    snoek, start = Path(sys.executable).with_name("snoek"), time.perf_counter()
    command = [snoek, "serve", MODELS / name, "--http-port", "0", "--grpc-port", "0"]
    options = {"env": os.environ | environment, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, **options) as server:
        try:
            address = next(x for x in server.stdout if x.startswith("gRPC")).split()[1]
            next(line for line in server.stdout if line.startswith("Ready"))
            with Client(address) as client:
                client.infer(name, sample(name))
            yield psutil.Process(server.pid), time.perf_counter() - start
        finally:
            server.terminate()


def sample(name: str) -> dict[str, np.ndarray]:
    return dict(np.load(MODELS / name / "samples/single.npz"))


def megabytes(process: psutil.Process) -> float:
    return process.memory_info().rss / 1e6


def starts(names: list[str]) -> None:
    print("| Model | First start, s | Later, s | Resident MB | Budget MB | Idle CPU |")
    print("|---|--:|--:|--:|--:|--:|")
    for name in names:
        with tempfile.TemporaryDirectory() as cache:
            with served(name, SNOEK_CACHE_DIR=cache) as (_, cold):
                pass
            with served(name, SNOEK_CACHE_DIR=cache) as (server, warm):
                idle, resident = server.cpu_percent(IDLE_SECONDS), megabytes(server)
        budget = 250 + 1.5 * (MODELS / name / "1/model.onnx").stat().st_size / 1e6
        print(f"| {name} | {cold:.1f} | {warm:.1f} | {resident:.0f} | {budget:.0f} | {idle:.1f}% |")


def growth() -> None:
    """The largest shape comes first, so that the arena has its size."""
    me, rng = psutil.Process(), np.random.default_rng(0)
    config = WorkerConfig(threads=1)
    worker = create_worker(load_model(MODELS / "policy/1/model.onnx"), "cpu", config)
    [(name, row)] = sample("policy").items()
    batch, sizes = row.repeat(SHAPES, axis=0), []
    for done, rows in enumerate([SHAPES, *(1 + rng.permutation(SHAPES - 1))], 1):
        worker.execute_and_wait({name: batch[:rows]})
        if done % (SHAPES // 5) == 0:
            sizes.append(f"{megabytes(me):.0f}")
    print(f"\npolicy, MB after each {SHAPES // 5} new shapes: {', '.join(sizes)}")

    model, workers, sizes = load_model(MODELS / "resnet50/1/model.onnx"), [], []
    for _ in range(WORKERS):
        workers.append(create_worker(model, "cpu", config))
        workers[-1].execute_and_wait(sample("resnet50"))
        sizes.append(megabytes(me))
    print(f"resnet50, MB for each further worker: {np.median(np.diff(sizes)):.0f}")


if __name__ == "__main__":
    starts(sys.argv[1:] or ["resnet50", "minilm"])
    growth()
