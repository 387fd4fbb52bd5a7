"""Load from the SDK. Alone: python -m benchmarks.serving.sdk ADDRESS MODEL SAMPLE.npz"""

import asyncio
import itertools
import statistics
import sys
import time
from collections import deque
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from snoek_client import AsyncClient, Client

WARM_UP_SECONDS = 0.5


def rate(address, model, feeds, calls, seconds, way="tasks"):
    """Requests a second, and p50 and p99 in ms, of a closed loop. Any failure ends it."""
    WAYS[way](address, model, feeds, calls, WARM_UP_SECONDS)
    latencies = []
    start = time.perf_counter()
    for part in WAYS[way](address, model, feeds, calls, seconds):
        latencies += part
    elapsed = time.perf_counter() - start
    return len(latencies) / elapsed, *(np.percentile(latencies, [50, 99]) * 1000)


def round_trip(address, model, inputs, repeats=15):
    """The median seconds of a call to a model whose outputs are its inputs."""
    times = []
    with Client(address, retry_seconds=0) as client:
        for _ in range(repeats):
            start = time.perf_counter()
            outputs = client.infer(model, inputs)
            times.append(time.perf_counter() - start)
    for sent, received in zip(inputs.values(), outputs.values(), strict=True):
        np.testing.assert_array_equal(received, sent)
    return statistics.median(times)


class Caller:
    """One call at a time, with the methods of the HTTP load's connection."""

    def __init__(self, client):
        self._client = client

    def ask(self, feed):
        return next(iter(self._client.infer("model", feed).values())).ravel()

    def timed(self, feed):
        start = time.perf_counter()
        self._client.infer("model", feed)
        return time.perf_counter() - start


def _until(feeds, seconds):
    """Each feed in turn, with the time at which it was drawn."""
    end = time.perf_counter() + seconds
    for feed in itertools.cycle(feeds):
        if (now := time.perf_counter()) >= end:
            return
        yield feed, now


def _tasks(address, model, feeds, calls, seconds):
    async def caller(client):
        latencies = []
        for feed, start in _until(feeds, seconds):
            await client.infer(model, feed)
            latencies.append(time.perf_counter() - start)
        return latencies

    async def together():
        async with AsyncClient(address, retry_seconds=0) as client:
            return await asyncio.gather(*(caller(client) for _ in range(calls)))

    return asyncio.run(together())


def _threads(address, model, feeds, calls, seconds):
    def caller(client):
        latencies = []
        for feed, start in _until(feeds, seconds):
            client.infer(model, feed)
            latencies.append(time.perf_counter() - start)
        return latencies

    with Client(address, retry_seconds=0) as client, ThreadPoolExecutor(calls) as threads:
        return list(threads.map(caller, [client] * calls))


def _map(address, model, feeds, calls, seconds):
    starts = deque()

    def source():
        for feed, start in _until(feeds, seconds):
            starts.append(start)
            yield feed

    with Client(address, retry_seconds=0) as client:
        answers = client.map(model, source(), concurrency=calls)
        return [[time.perf_counter() - starts.popleft() for _ in answers]]


WAYS = {"tasks": _tasks, "threads": _threads, "map": _map}

if __name__ == "__main__":
    address, model, sample = sys.argv[1:]
    with Client(address) as client, np.load(sample) as arrays:
        feed = {name: arrays[name] for name in client.metadata(model).inputs.names}
    for way, calls in itertools.product(WAYS, (1, 64)):
        figures = rate(address, model, [feed], calls, 3, way)
        print(
            "{} x {}: {:,.0f} a second, p50 {:.2f} ms, p99 {:.2f} ms".format(way, calls, *figures)
        )
