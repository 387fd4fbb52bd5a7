import asyncio
import gc
import inspect
import itertools
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import snoek_client
from snoek_client import AsyncClient, Client, InvalidInput, NotFound, SnoekError, TooLarge
from snoek_proto import DataType, TensorsInfo
from snoek_proto import messages as pb
from snoek_proto.inference import MAX_REQUEST_BYTES
from snoek_proto.joined import MESSAGE_BYTES
from tests.client.proxy import Proxy
from tests.proto.tensors import assert_identical, random_tensor
from tests.server.harness import PATIENCE
from tests.server.models import ONNX_TYPES
from tests.server.scheduled import until

X = np.array([[1, 2]], np.float32)


@pytest.mark.parametrize("datatype", list(map(DataType, ONNX_TYPES)))
def test_every_data_type(client, datatype):
    for shape in [(3, 5), (2, 0), (3, 1 if datatype is DataType.BYTES else MESSAGE_BYTES // 2)]:
        x = random_tensor(np.random.default_rng(0), datatype, shape).T
        y = client.infer(f"echo_{datatype}", {"x": x})["y"]
        assert_identical(y, x)
        assert y.flags.writeable
        assert y.flags.aligned


def test_scalars(client):
    outputs = client.infer("scale", {"x": X, "k": 3})
    assert_identical(outputs["square"], np.array(9, np.float32))


def test_a_large_call_with_several_tensors(client):
    x = np.random.default_rng(0).random((MESSAGE_BYTES // 4 + 1, 2), np.float32)
    outputs = client.infer("scale", {"x": x, "k": 3})
    assert_identical(outputs["y"], 3 * x)
    assert outputs["square"] == 9
    assert_identical(client.submit("echo", {"x": x}).fetch()["y"], x)


def test_text_of_any_length(client):
    for text in ("é\0", "é" * MESSAGE_BYTES):
        y = client.infer("echo_BYTES", {"x": [[text, b"", b"ok"]]})["y"]
        assert y.tolist() == [[text.encode(), b"", b"ok"]]
    with pytest.raises(InvalidInput, match="bytes or strings, got int"):
        client.infer("echo_BYTES", {"x": [["a", 1]]})


def test_lists_and_float64_take_the_models_types(client):
    assert_identical(client.infer("echo", {"x": [[1, 2.0]]})["y"], X)
    assert_identical(client.infer("echo", {"x": X.astype(np.float64)})["y"], X)
    assert client.infer("lookup", {"ids": np.int32([2])})["y"] == 30


def test_version_and_outputs(client):
    assert client.infer("add", {"x": X[0]})["y"].tolist() == [3, 4]
    assert client.infer("add", {"x": X[0]}, version=9)["y"].tolist() == [2, 3]
    assert list(client.infer("pair", {"a": X, "b": X}, outputs=["product"])) == ["product"]


def test_metadata(client):
    metadata, expected = client.metadata("scale"), TensorsInfo()
    expected.add("FP32", ["N", 2], "x")
    expected.add("FP32", [], "k")
    assert (metadata.inputs, metadata.outputs.names) == (expected, ["y", "square"])
    assert (client.metadata("add").version, client.metadata("add").versions) == ("10", ("9", "10"))
    assert client.metadata("add", version=9).version == "9"


LARGE = np.zeros((MESSAGE_BYTES, 1), np.float32)
ERRORS = {
    "unknown model": ("nope", {"x": X}, {}, NotFound, "unknown model 'nope'"),
    "unknown version": ("add", {"x": X}, {"version": 0}, NotFound, "version '0'"),
    "unknown input": ("echo", {"z": X}, {}, InvalidInput, "Unknown input 'z'"),
    "no inputs": ("echo", {}, {}, InvalidInput, "Missing input 'x'"),
    "no dict": ("echo", X, {}, InvalidInput, "a dict with the keys"),
    "unknown output": ("echo", {"x": X}, {"outputs": "nope"}, InvalidInput, "output 'nope'"),
    "wrong rank": ("echo", {"x": X[0]}, {}, InvalidInput, "add a leading axis"),
    "wrong and large": ("echo", {"x": LARGE}, {}, InvalidInput, "needs shape"),
    "text": ("echo", {"x": [["é", "1"]]}, {}, InvalidInput, "needs type FP32: got text"),
    "out of range": ("lookup", {"ids": [3]}, {}, InvalidInput, "3"),
    "fraction": ("lookup", {"ids": [1.5]}, {}, InvalidInput, "1.5 would change"),
    "negative seed": ("echo", {"x": X}, {"seed": -1}, InvalidInput, "'seed' needs an integer"),
    "negative time": ("echo", {"x": X}, {"timeout": -1}, InvalidInput, "'timeout' needs"),
    "too large": (
        *("echo_UINT8", {"x": np.zeros((1, MAX_REQUEST_BYTES), np.uint8)}, {}),
        *(TooLarge, str(MAX_REQUEST_BYTES)),
    ),
}


@pytest.mark.parametrize(
    ("model", "inputs", "options", "error", "says"), ERRORS.values(), ids=list(ERRORS)
)
def test_errors(client, model, inputs, options, error, says):
    with pytest.raises(error, match=says):
        client.infer(model, inputs, **options)
    assert_identical(client.infer("echo", {"x": X}, timeout=np.inf)["y"], X)


def test_tickets(client):
    ticket = client.submit("echo", {"x": [[1, 2]]})
    until(ticket.ready)
    assert_identical(ticket.peek()["y"], X)
    assert_identical(client.ticket(ticket.id).fetch(timeout=PATIENCE)["y"], X)
    ticket.cancel()
    with pytest.raises(NotFound):
        ticket.peek()


@pytest.mark.parametrize(("size", "count"), [(1, 300), (MESSAGE_BYTES // 2, 4)])
def test_map_keeps_the_order_although_its_source_reuses_an_array(client, size, count):
    def source():
        x = np.empty(size, np.float32)
        for number in range(count):
            x[:] = number
            yield {"x": x}

    found = [(y["y"].min(), y["y"].max()) for y in client.map("add", source(), concurrency=50)]
    assert found == [(number + 2, number + 2) for number in range(count)]


@pytest.mark.parametrize(("size", "ahead"), [(1, 8), (MAX_REQUEST_BYTES // 8, 2)])
def test_map_reads_only_so_far_ahead(client, size, ahead):
    drawn = itertools.count()
    endless = ({"x": np.zeros(size, np.float32)} for _ in drawn)
    answers = client.map("add", endless, concurrency=8)
    next(answers)
    answers.close()
    assert next(drawn) == ahead


@pytest.mark.parametrize("bad", [3, 0.5], ids=["on the server", "in the client"])
def test_map_raises_an_error_in_its_items_place(client, bad):
    answers = client.map("lookup", [{"ids": [x]} for x in (0, 1, bad, 2)])
    assert [next(answers)["y"], next(answers)["y"]] == [10, 20]
    with pytest.raises(InvalidInput, match=str(bad)):
        next(answers)


def test_map_takes_an_asynchronous_source(server):
    async def source():
        for number in range(5):
            await asyncio.sleep(0)
            yield {"x": [number]}

    async def main():
        async with AsyncClient(server.grpc_address) as client:
            return [y["y"].item() async for y in client.map("add", source(), concurrency=2)]

    assert asyncio.run(main()) == [2, 3, 4, 5, 6]


def mixed_calls(seed, count):
    """Calls of several models, shapes and fates, each with the answer or error that it is due."""
    rng = np.random.default_rng(seed)
    for number in range(count):
        x = np.full(rng.integers(4), number, np.float32)
        ids = rng.integers(4, size=2)
        yield [
            ("add", {"x": x}, x + 2),
            ("echo", {"x": x}, InvalidInput),
            ("lookup", {"ids": ids}, InvalidInput if 3 in ids else np.float32(10 + 10 * ids)),
        ][rng.integers(3)]


def assert_due(calls, outcomes):
    for (*_, due), outcome in zip(calls, outcomes, strict=True):
        if due is InvalidInput:
            assert isinstance(outcome, InvalidInput)
        else:
            assert_identical(outcome["y"], due)


def test_threads_each_get_their_own_answers(server):
    calls = list(mixed_calls(0, 600))
    with Client(server.grpc_address) as client, ThreadPoolExecutor(32) as threads:
        futures = [threads.submit(client.infer, model, inputs) for model, inputs, _ in calls]
        assert_due(calls, [future.exception() or future.result() for future in futures])


def test_loops_in_several_threads_share_a_client(server):
    async def main(seed):
        calls = list(mixed_calls(seed, 300))
        running = (client.infer(model, inputs) for model, inputs, _ in calls)
        assert_due(calls, await asyncio.gather(*running, return_exceptions=True))

    client = AsyncClient(server.grpc_address)
    with ThreadPoolExecutor(3) as threads:
        list(threads.map(asyncio.run, map(main, range(3))))
    asyncio.run(client.close())


def test_concurrent_calls_share_one_stream_and_its_messages(server):
    async def main():
        async with AsyncClient(proxy.address) as client:
            return await asyncio.gather(*(client.infer("add", {"x": [n]}) for n in range(500)))

    with Proxy(server.grpc_address) as proxy:
        assert [y["y"].item() for y in asyncio.run(main())] == list(range(2, 502))
    sent = [pb.Calls.FromString(wire) for method, wire in proxy.messages if method == "JoinedInfer"]
    assert proxy.calls["JoinedInfer"] == 1
    assert proxy.calls["ModelContract"] < 500
    assert max(len(group.ids) for message in sent for group in message.groups) > 1


def test_a_closed_client_says_so(client):
    client.infer("echo", {"x": X})
    client.close()
    for call in (client.infer, client.submit):
        with pytest.raises(SnoekError, match="client is closed"):
            call("echo", {"x": X})


@pytest.mark.parametrize("closed", [True, False])
def test_a_client_leaves_no_threads(server, closed):
    before = set(threading.enumerate())
    client = Client(server.grpc_address)
    client.infer("echo", {"x": X})
    if closed:
        client.close()
    else:
        del client
        gc.collect()
    until(lambda: set(threading.enumerate()) <= before)


def test_a_client_that_was_forked_says_so(server, monkeypatch):
    with Client(server.grpc_address) as client:
        client.infer("echo", {"x": X})
        monkeypatch.setattr("os.getpid", lambda: 0)
        with pytest.raises(SnoekError, match="does not survive a fork"):
            client.infer("echo", {"x": X})
        monkeypatch.undo()


@pytest.mark.parametrize("name", ["Client", "Ticket", "Sequence"])
def test_both_kinds_have_the_same_methods(name):
    def methods(kind):
        members = inspect.getmembers(getattr(snoek_client, kind), inspect.isfunction)
        return {key: inspect.signature(x) for key, x in members if not key.startswith("_")}

    assert methods(name) == methods(f"Async{name}")
    assert inspect.signature(Client) == inspect.signature(AsyncClient)


def test_a_script_imports_little_and_ends_without_closing(server):
    code = f"""if True:
        import sys, snoek_client
        client = snoek_client.Client({server.grpc_address!r})
        client.infer("echo", dict(x=[[1, 2]]))
        print(*sys.modules)
    """
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, timeout=PATIENCE)
    assert (done.returncode, done.stderr) == (0, b"")
    assert not {b"numba", b"onnx", b"fastapi"} & set(done.stdout.split())
