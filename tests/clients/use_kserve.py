"""Runs in KServe's own environment. Usage: use_kserve.py rest|grpc ADDRESS"""

import asyncio
import sys

import numpy as np
from kserve import InferenceGRPCClient, InferenceRESTClient, InferInput, InferRequest, RESTConfig

TENSORS = {
    "BOOL": np.array([[True, False]]),
    "UINT8": np.uint8([[0, 255]]),
    "INT32": np.int32([[-(2**31), 1]]),
    "INT64": np.int64([[2**53 + 1, -1]]),
    "UINT64": np.uint64([[2**64 - 1, 0]]),
    "FP16": np.float16([[0.1, 65504]]),
    "FP32": np.float32([[0.1, 7e-7]]),
    "FP64": np.float64([[0.1234567890123456, -0.0]]),
    "BYTES": np.array([[b"snoek", "é".encode()]], object),
}


async def main(transport, address):
    if transport == "rest":
        client, base = InferenceRESTClient(RESTConfig(protocol="v2")), [f"http://{address}"]
    else:
        client, base = InferenceGRPCClient(address), []

    async def infer(model, array, datatype="FP32", binary=False):
        tensor = InferInput("x", list(array.shape), datatype)
        tensor.set_data_from_numpy(array, binary_data=binary)
        request = InferRequest(model, [tensor], request_id="r1")
        reply = await (client.infer(*base, request, model) if base else client.infer(request))
        assert (reply.model_name, reply.id) == (model, "r1")
        return reply.outputs[0].as_numpy()

    async with client:
        assert await client.is_server_live(*base)
        assert await client.is_server_ready(*base)
        assert await client.is_model_ready(*base, "echo")
        assert not await client.is_model_ready(*base, "nope")
        for datatype, x in TENSORS.items():
            for binary in [True] if datatype == "FP16" else [True, False]:
                y = await infer(f"echo_{datatype}", x, datatype, binary)
                if datatype == "BYTES":  # it gives text or bytes, by the form
                    y = np.array([[v.encode() if isinstance(v, str) else v for v in y[0]]], object)
                assert (y.dtype, y.tolist()) == (x.dtype, x.tolist()), (datatype, binary, y)
        logs = await infer("log", np.float32([-1, 0, 1]))
        np.testing.assert_array_equal(logs, [np.nan, -np.inf, 0])
        try:
            await infer("echo", np.float32([1, 2]))
        except Exception as error:
            print(error)


asyncio.run(main(*sys.argv[1:]))
