"""How the server and the engine choose the GPU, and what they say where there is none."""

import subprocess
import sys
from importlib.util import find_spec

import numpy as np
import pytest

from snoek_client import Client
from tests.engine.cuda.test_runtime import layers
from tests.engine.graphs import assert_close, normal, oracle
from tests.server.harness import Server, environment
from tests.server.scheduled import runs, together

ASK_FOR_A_GPU = """
import sys
from snoek_engine import *

sys.modules.update(dict.fromkeys(sys.argv[2:]))
model = load_model(sys.argv[1])
print(*fastest_backend(model), sep=": ")
for ask in (
    lambda: create_worker(model, device="gpu"),
    lambda: create_backend("cuda"),
    lambda: Tensor([1.0]).upload_to_device("gpu"),
):
    try:
        ask()
    except Unavailable as error:
        print(error)
"""


@pytest.fixture
def tiny(tmp_path):
    (path := tmp_path / "tiny.onnx").write_bytes(layers(np.random.default_rng(0), 8))
    return path


@pytest.mark.parametrize(
    ("hidden", "words"),
    [(["cupy"], ['pip install ".[cuda]"']), ([], ["driver, and none", "a GPU, and the driver"])],
    ids=["no extra", "no driver or GPU"],
)
def test_what_is_missing_is_named(tiny, hidden, words):
    if not hidden and not find_spec("cupy"):
        pytest.skip("the cuda extra is not installed")
    command = [sys.executable, "-c", ASK_FOR_A_GPU, tiny, *hidden]
    variables = environment(CUDA_VISIBLE_DEVICES="")
    lines = subprocess.check_output(command, env=variables, text=True).splitlines()
    assert len(lines) == 4
    assert lines[0].startswith("cpu: ")
    assert all(any(word in line for word in words) for line in lines)


def test_without_a_gpu_auto_takes_the_cpu_and_cuda_does_not_start(tiny):
    with Server(tiny, CUDA_VISIBLE_DEVICES="") as server:
        assert "on the cpu backend\n" in server.output
    with pytest.raises(AssertionError, match="Error: CUDA needs"):
        Server(tiny, "--backend", "cuda", CUDA_VISIBLE_DEVICES="")


@pytest.mark.gpu
@pytest.mark.parametrize("options", [[], ["--backend", "cuda", "--precision", "fast"]], ids=str)
def test_callers_are_batched_on_the_gpu(tiny, options):
    rng = np.random.default_rng(0)
    tiny.with_name("large.onnx").write_bytes(large := layers(rng, 4096, 8))
    feeds = [{"h0": normal(rng, rows, 4096)} for rows in rng.integers(1, 9, 48)]
    with Server(tiny.parent, "--threads", "1", *options) as server:
        assert "large, version 1, on the cuda backend" in server.output
        assert f"tiny, version 1, on the {'cuda' if options else 'cpu'} backend" in server.output
        with Client(server.grpc_address) as client:
            results = together(lambda feed: client.infer("large", feed), feeds)
        assert runs(server, "large") < len(feeds)
        assert server.stop() == 0
        assert server.errors == ""
    expected = oracle(large, {"h0": np.concatenate([feed["h0"] for feed in feeds])})
    joined = {"h8": np.concatenate([result["h8"] for result in results])}
    assert_close(joined, expected, 1e-2 if options else 1e-4)
