"""tritonclient's gRPC clients that stream, or use asyncio."""

import asyncio
import queue

import numpy as np
import pytest
import tritonclient.grpc as triton
import tritonclient.grpc.aio

from tests.server.harness import PATIENCE
from tests.server.scheduled import floats


def inputs(array, name="x"):
    datatype = tritonclient.utils.np_to_triton_dtype(array.dtype)
    return [triton.InferInput(name, list(array.shape), datatype).set_data_from_numpy(array)]


@pytest.mark.parametrize("compression", [None, "gzip", "deflate"])
def test_a_stream_answers_all_in_order_before_it_stops(server, compression):
    replies = []
    with triton.InferenceServerClient(server.grpc_address) as client:
        client.start_stream(
            lambda result, error: replies.append(error or result.as_numpy("y").item()),
            compression_algorithm=compression,
        )
        for number in range(50):
            model = "nope" if number == 20 else "add"
            client.async_stream_infer(
                *(model, inputs(floats(number))),
                request_id=str(number),
                enable_empty_final_response=True,
            )
        client.stop_stream()
    assert "[request id: 20] Request for unknown model" in str(replies.pop(20))
    assert replies == [number + 2 for number in range(50) if number != 20]


def test_sequences_on_a_stream(one_thread):
    replies = []
    with triton.InferenceServerClient(one_thread.grpc_address) as client:
        client.start_stream(lambda result, error: replies.append(result.as_numpy("s_next").item()))
        for step in range(3):
            for id, x in ((7001, 1), ("named", 10)):
                place = {"sequence_start": step == 0, "sequence_end": step == 2}
                client.async_stream_infer("counter", inputs(floats(x)), sequence_id=id, **place)
        client.stop_stream()
    assert replies == [1, 10, 2, 20, 3, 30]


def test_a_callback(server):
    replies = queue.SimpleQueue()
    with triton.InferenceServerClient(server.grpc_address) as client:
        client.async_infer("add", inputs(floats(1)), lambda result, error: replies.put(result))
        assert replies.get(timeout=PATIENCE).as_numpy("y") == 3


def test_the_aio_client(server):
    async def requests():
        for x in (0, 3, 2):
            yield {"model_name": "lookup", "inputs": inputs(np.array([x]), "ids")}

    async def main():
        async with tritonclient.grpc.aio.InferenceServerClient(server.grpc_address) as client:
            assert await client.is_model_ready("add")
            assert (await client.get_model_config("add")).config.name == "add"
            assert (await client.infer("add", inputs(floats(1)))).as_numpy("y") == 3
            return [pair async for pair in client.stream_infer(requests())]

    (first, _), (_, error), (last, _) = asyncio.run(main())
    assert (first.as_numpy("y"), last.as_numpy("y")) == (10, 30)
    assert "out of range" in error.message()


def test_classification_and_statistics(server):
    with triton.InferenceServerClient(server.grpc_address) as client:
        before = client.get_inference_statistics("echo_FP32").model_stats[0]
        best = [triton.InferRequestedOutput("y", class_count=2)]
        reply = client.infer("echo_FP32", inputs(floats([0.1, 0.9, 0.5])), outputs=best)
        after = client.get_inference_statistics("echo_FP32").model_stats[0]
        everything = client.get_inference_statistics().model_stats
    assert reply.as_numpy("y").tolist() == [[b"0.900000:1", b"0.500000:2"]]
    assert after.inference_stats.success.count == before.inference_stats.success.count + 1
    assert {("add", "9"), ("add", "10")} < {(x.name, x.version) for x in everything}
