"""Random graphs, where views, fusion, arena reuse and host steps meet in unplanned ways."""

import os

import numpy as np
import pytest

from tests.engine.graphs import assert_close, worker_of
from tests.engine.random_graphs import RandomGraph

GRAPHS = int(os.environ.get("SNOEK_TEST_GRAPHS", "150"))


@pytest.mark.parametrize("seed", range(GRAPHS))
def test_the_backends_agree_with_each_other_and_onnx_runtime(backend, seed):
    graph = RandomGraph(seed)
    model = graph.model(static=seed % 2)
    worker = worker_of(model, backend, threads=1 + (seed % 5 == 0))
    # What an earlier run leaves in the arena must not show.
    worker.execute_and_wait({name: np.full_like(x, np.nan) for name, x in graph.inputs.items()})
    got = worker.execute_and_wait(graph.inputs)
    values = [graph.values[name] for name in graph.outputs]
    expected = {value.name: value.array for value in values if value.trusted}
    if len(expected) < len(values):
        expected = worker_of(model, "reference").execute_and_wait(graph.inputs) | expected
    for value in values:
        name = value.name
        assert_close({name: got[name]}, {name: expected[name]}, 1e-4, least=value.scale)
        declared = worker.model.outputs[name].shape
        if declared is not None:
            assert all(
                size == actual or not isinstance(size, int)
                for size, actual in zip(declared, got[name].shape, strict=True)
            )
