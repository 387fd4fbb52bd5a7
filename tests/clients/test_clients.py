"""Other people's clients, unchanged. `make clients` installs them, and until then these skip."""

import base64
import json
import re
import subprocess
from pathlib import Path

import numpy as np
import pytest

from tests.clients.install import GRPCURL, INSTALLED, KSERVE_PYTHON, PERF_ANALYZER
from tests.server.harness import PATIENCE, environment

pytestmark = pytest.mark.skipif(not INSTALLED.exists(), reason="run `make clients`")

SERVICE = "inference.GRPCInferenceService"


def run(*command):
    options = {"env": environment(), "text": True, "timeout": PATIENCE}
    done = subprocess.run(command, capture_output=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.parametrize("transport", ["rest", "grpc"])
def test_kserve(server, transport):
    address = server.http_address if transport == "rest" else server.grpc_address
    script = Path(__file__).with_name("use_kserve.py")
    assert "needs shape [N, 2], got [2]" in run(KSERVE_PYTHON, script, transport, address)


@pytest.mark.parametrize(
    "options",
    [
        "-i http",
        "-i http --async",
        "-i http --input-tensor-format json --output-tensor-format json",
        "-i grpc",
        "-i grpc --async",
        "-i grpc --streaming",
        "-i grpc --grpc-compression-algorithm gzip",
    ],
)
def test_perf_analyzer(server, options):
    address = server.http_address if "http" in options else server.grpc_address
    load = "-m pair --shape a:1,2 --shape b:1,2 --concurrency-range 4 -p 200 -s 900"
    report = run(*PERF_ANALYZER, "-u", address, *load.split(), *options.split())
    for counted in ("Request count", "Execution count", "Successful request count"):
        assert int(re.search(rf"{counted}: (\d+)", report)[1]) > 0


def test_grpcurl(server):
    def grpcurl(*arguments, data=None):
        options = ["-d", json.dumps(data)] if data else []
        return run(GRPCURL, "-plaintext", *options, server.grpc_address, *arguments)

    assert {SERVICE, "inference.SnoekService"} < set(grpcurl("list").split())
    assert "rpc JoinedInfer" in grpcurl("describe", "inference.SnoekService")
    assert json.loads(grpcurl("grpc.health.v1.Health/Check")) == {"status": "SERVING"}
    x = {"name": "x", "datatype": "FP32", "shape": [2], "contents": {"fp32_contents": [1, 2]}}
    request = {"model_name": "add", "inputs": [x]}
    unary = json.loads(grpcurl(f"{SERVICE}/ModelInfer", data=request))
    streamed = json.loads(grpcurl(f"{SERVICE}/ModelStreamInfer", data=request))["inferResponse"]
    for reply in (unary, streamed):
        assert base64.b64decode(reply["rawOutputContents"][0]) == np.float32([3, 4]).tobytes()
