"""Every real model that has been built agrees with the reference backend."""

import numpy as np
import pytest

from benchmarks import NAMES
from benchmarks.tolerance import Tolerance
from snoek_engine import create_worker, load_model
from tests.real_models import FOLDER, built, samples


@pytest.mark.gpu
@pytest.mark.parametrize("name", sorted({*NAMES, *(path.name for path in FOLDER.glob("*"))}))
def test_agrees_with_the_reference(name, caplog):
    model = load_model(built(name))
    reference, cpu, cuda = (create_worker(model, kind) for kind in ("reference", "cpu", "cuda"))
    tolerance = Tolerance(model)

    def error(worker):
        got = worker.execute_and_wait(feed, seed=0)
        assert [x.shape for x in got.values()] == [x.shape for x in expected.values()]
        return np.max([*map(tolerance.error, got.values(), expected.values())])

    for feed in samples(name).values():
        expected = reference.execute_and_wait(feed, seed=0)
        limit = tolerance.limit(error(cpu))
        caplog.clear()
        for _ in range(3):  # call by call, while capturing, and as graphs
            assert error(cuda) <= limit
        assert caplog.text == ""
