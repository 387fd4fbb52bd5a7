"""Requests that arrive together get the very bytes that each gets alone, stacked or not.

The server is in this process, so that the test decides what shares a turn of its loop.
"""

import asyncio
import json
import re
import threading

import numpy as np
import pytest

from snoek_engine import BackendType, BatchingPool
from snoek_proto import DataType, TensorsInfo, rest_codec
from snoek_proto.header import TensorHeader
from snoek_proto.inference import InferReply
from snoek_proto.rest_stacks import sort_into_stacks
from snoek_proto.values import each_to_json, to_json
from snoek_server.backends import Hardware
from snoek_server.files.discovery import Source
from snoek_server.repository import Repository
from snoek_server.scheduling import queue
from snoek_server.scheduling.scheduler import Scheduler
from snoek_server.service import Service
from snoek_server.state.sequences import Sequences
from snoek_server.state.tickets import Tickets
from snoek_server.store import MemoryStore
from tests.proto.tensors import SHAPES, assert_identical, random_tensor
from tests.server.models import GRAPHS
from tests.server.scheduled import LOOKUP, MODELS, write_models
from tests.server.test_fast_path import message, serving
from tests.server.test_rest import LENGTH, binary, request, tensor

SERVED = {
    "log": (
        """g (float[N, 2] x) => (float[N, 2] "y%s", float constant) <float three = {3}> {
            "y%s" = Log(x)
            constant = Identity(three)
        }""",
        "",
    ),
    "pair": (GRAPHS["pair/1"], ""),
    "scale": (GRAPHS["scale/1"], ""),
    "lookup": (LOOKUP, ""),
    "normalized": (MODELS["normalized3"][0], ""),
    "noisy": (MODELS["noisy3"][0], ""),
    "filled": (MODELS["filled"][0], ""),
}


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    source = Source(write_models(tmp_path_factory.mktemp("stacks"), SERVED))
    return Repository(source, Hardware(BackendType.CPU, threads=1))


@pytest.fixture
def service(repository, monkeypatch):
    monkeypatch.setattr(queue, "HOP_SECONDS", 1e9)  # every run that has been timed is brief
    scheduler = Scheduler(1)
    sequences = Sequences(MemoryStore(), 1, 0)
    service = Service(repository, scheduler, Tickets(sequences, 1, 0), sequences)
    for name in repository.names:
        asyncio.run(repository.start(name))
    yield service
    scheduler.close()


def exchange(service, model, turns):
    """For each turn's bodies, their replies and how many of them went through the queue."""
    started, start = [], service.start
    service.start = lambda *arguments: (started.append(1), start(*arguments))[1]

    async def read(reader):
        head = await reader.readuntil(b"\r\n\r\n")
        return head, await reader.readexactly(int(re.search(rb"\ncontent-length: (\d+)", head)[1]))

    async def run():
        results = []
        async with serving(service) as (server, _, first, _):
            address = first.get_extra_info("peername")
            streams = [await asyncio.open_connection(*address) for _ in max(turns, key=len)]
            while len(server.connections) <= len(streams):
                await asyncio.sleep(0.001)
            for bodies in turns:
                started.clear()
                for (_, writer), body in zip(streams, bodies, strict=False):
                    sent = body.values() if isinstance(body, dict) else [body]
                    writer.write(message(f"/v2/models/{model}/infer", *sent))
                results.append(([await read(x) for x, _ in streams[: len(bodies)]], len(started)))
            for _, writer in streams:
                writer.close()
        return results

    return asyncio.run(run())


def x(*data, **fields):
    return request(tensor(data=data), **fields)


def raw(*data, **fields):
    text = request(tensor(data=None, parameters={"binary_data_size": 8}), **fields)
    return {"content": text + np.float32(data).tobytes(), "headers": {LENGTH: len(text)}}


def each(name, datatype, *values):
    return [request(tensor(name, datatype=datatype, shape=[1], data=[v])) for v in values]


def pair(a, b, order=1):
    return request(*[tensor("a", data=a), tensor("b", data=b)][::order])


def plain(*tensors):
    return [request(inputs={"x": data}) for data in tensors]


def scaled(k):
    return request(tensor(), tensor("k", shape=[], data=[k]))


BINARY = {"parameters": {"binary_data_output": True}}
RANKED = {"outputs": [{"name": "y%s", "parameters": {"classification": 1}}]}
TOGETHER = {  # with whether they are all stacked
    "ids": ("log", [x(1, 2), x(3, 4.5, id='"%b\0'), x(5, 6, id="é")], True),
    "not finite": ("log", [x(0.1, 2), x(-1, 0), x(3, 0.7)], True),
    "binary": ("log", [raw(1, 2, **BINARY), raw(3, 4, **BINARY)], True),
    "binary in": ("log", [raw(1, 2), raw(3, 4)], True),
    "two kinds": ("log", [x(1, 2), x(3, 4, **BINARY), x(5, 6), x(7, 8, **BINARY)], None),
    "chosen outputs": ("log", [x(1, 2, outputs=["constant"])] * 2, True),
    "several rows": (
        "log",
        [request(tensor(shape=[2, 2], data=[n, 2, 3, 4])) for n in (1, 5)],
        True,
    ),
    "inputs backwards": ("pair", [pair([1, 2], [3, 4], -1), pair([5, 6], [7, 9], -1)], True),
    "indices": ("lookup", each("ids", "INT64", 0, 2, 1), True),
    "an index out of range": ("lookup", each("ids", "INT64", 0, 3, 2), False),
    "a fraction as index": ("lookup", each("ids", "INT64", 0, 1.0), False),
    "counts that add up": ("log", [x(1, 2), x(1), x(1, 2, 3)], False),
    "an overflow": ("log", [x(1, 2), x(1e39, 2)], False),
    "a boolean": ("log", [x(1, 2), x(True, 2), b"{", b"[]"], False),
    "no data": ("log", [x(1, 2), request(tensor(data=None))], False),
    "data twice": ("log", [binary(8, bytes(8)), binary(8, bytes(8), data=[1, 2])], False),
    "a byte more": ("log", [binary(8, bytes(8)), binary(8, bytes(9))], False),
    "1 for true": (
        "log",
        [x(1, 2, **BINARY), x(1, 2, parameters={"binary_data_output": 1})],
        False,
    ),
    "a bad parameter": ("log", [x(1, 2, parameters={"priority": -1})] * 2, False),
    "an unknown output": ("log", [x(1, 2, outputs=["z"])] * 2, False),
    "classes": ("log", [x(1, 2, **RANKED), x(4, 3, **RANKED)], False),
    "nested": ("log", [x([1, 2]), x([3, 4])], True),
    "nested and flat": ("log", [x([1, 2]), x(3, 4)], False),
    "flat and nested": ("log", [x(1, 2), x([3, 4]), x([3], [4])], False),
    "nested wrongly": ("log", [x([1, 2]), x([3], [4])], False),
    "plain": ("log", plain([1, 2], [3, 4]), True),
    "plain, nested": ("log", plain([[1, 2], [3, 4]], [[5, 6], [0, -8]]), True),
    "plain, ragged": ("log", plain([[1, 2], [3, 4]], [[5], [6, 7, 8]]), False),
    "plain, one axis": ("lookup", [request(inputs={"ids": [n]}) for n in (0, 1)], True),
    "no rows": ("log", [request(tensor(shape=[0, 2], data=[]))] * 2, False),
    "a shared input": ("scale", [scaled(2), scaled(3)], False),
    "rows that mix": ("normalized", each("x", "FP32", 1, 2), False),
    "a seed": ("noisy", [x(0, 0, parameters={"seed": 1})] * 2, False),
}


@pytest.mark.parametrize(("model", "bodies", "stacked"), TOGETHER.values(), ids=list(TOGETHER))
def test_together_as_alone(service, model, bodies, stacked):
    turns = [*([body] for body in bodies), bodies, bodies]
    *alone, (first, _), (second, queued) = exchange(service, model, turns)
    assert first == second == [replies[0] for replies, _ in alone]
    assert stacked is None or (queued == 0) == stacked


def test_stacked_requests_draw_their_own_numbers_and_are_counted(service, repository):
    pool = repository.get("noisy").pool
    rows, runs = pool.rows, pool.runs
    *_, (replies, queued) = exchange(service, "noisy", [[x(0, 0)] * 4] * 2)
    assert queued == 0
    assert len({tuple(json.loads(body)["outputs"][0]["data"]) for _, body in replies}) == 4
    (stats,) = service.model_statistics("noisy", "")["model_stats"]
    assert (stats["inference_count"] - rows, stats["execution_count"] - runs) == (8, 2)
    assert stats["inference_stats"]["success"]["count"] == 8
    assert [(b["batch_size"], b["compute_infer"]["count"]) for b in stats["batch_stats"]] == [
        (4, 2)
    ]


@pytest.mark.parametrize(
    ("model", "body", "on_the_loop"),
    [("log", x(1, 2), [False, True]), ("filled", *each("n", "INT64", 1), [False, False])],
)
def test_only_a_run_of_known_cost_stays_on_the_loop(service, monkeypatch, model, body, on_the_loop):
    threads, run = [], BatchingPool.run_together

    def watched(*arguments):
        threads.append(threading.current_thread() is threading.main_thread())
        return run(*arguments)

    monkeypatch.setattr(BatchingPool, "run_together", watched)
    exchange(service, model, [[body]] * 2)
    assert threads == on_the_loop


@pytest.mark.parametrize("datatype", [x for x in DataType if x.numpy.kind in "iuf"])
@pytest.mark.parametrize("wishes", [{}, BINARY], ids=["JSON", "binary"])
def test_random_stacks_are_read_and_written_as_their_members_are(datatype, wishes):
    rng = np.random.default_rng(0)
    for shape in SHAPES:
        arrays = [np.nan_to_num(random_tensor(rng, datatype, shape)) for _ in range(3)]
        fields = {"datatype": datatype, "shape": shape}
        bodies = [
            request(tensor(**fields, data=np.ravel(array).tolist()), id=str(id), **wishes)
            for id, array in enumerate(arrays)
        ]
        (stack,) = sort_into_stacks([(body, None) for body in bodies], TensorsInfo())
        like, stacked = stack.read()
        assert_identical(stacked["x"], np.stack(arrays))
        written = stack.write(InferReply("m", "1", stacked), like)
        for body, (text, raws) in zip(bodies, written, strict=True):
            own = rest_codec.decode_request(body)
            expected = rest_codec.encode_reply(InferReply("m", "1", own.inputs, own.id), own)
            assert (text, [*raws]) == expected
        header = TensorHeader.of("x", arrays[0])
        assert each_to_json(header, stacked["x"], True) == [
            to_json(header, x, True) for x in arrays
        ]
