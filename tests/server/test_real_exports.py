"""Every real model, from every exporter, matches ONNX Runtime through a server."""

import numpy as np
import onnxruntime
import pytest

import benchmarks
from benchmarks import corpus
from benchmarks.tolerance import Tolerance
from snoek_client import Client
from snoek_engine import load_model
from tests.engine.foreign_nodes import as_served
from tests.engine.graphs import oracle
from tests.real_models import built, samples
from tests.server.harness import Server


@pytest.mark.parametrize("name", [*benchmarks.NAMES, *corpus.NAMES])
def test_answers_match_onnx_runtime(name):
    path = built(name)
    feeds, tolerance = samples(name), Tolerance(load_model(path))
    optimized = onnxruntime.InferenceSession(path)
    assert feeds
    with Server(path) as server, Client(server.grpc_address) as client:
        for sample, feed in feeds.items():
            got = client.infer("model", feed)
            if sample == "noisy":  # the two runtimes draw different numbers
                assert all(np.isfinite(x).all() and x.std() > 0 for x in got.values())
                continue
            expected = {key: as_served(x) for key, x in oracle(path, feed).items()}
            assert list(got) == list(expected)
            for (key, right), own in zip(expected.items(), optimized.run(None, feed), strict=True):
                assert (got[key].dtype, got[key].shape) == (right.dtype, right.shape)
                limit = tolerance.limit(tolerance.error(as_served(own), right))
                assert tolerance.error(got[key], right) <= limit < 1, (sample, key)
        assert server.errors == ""
