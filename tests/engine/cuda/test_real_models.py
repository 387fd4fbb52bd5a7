"""Every real model that has been built agrees with the reference backend."""

import numpy as np
import pytest

from benchmarks import NAMES
from benchmarks.tolerance import Tolerance
from snoek_engine import create_worker, load_model
from tests.engine.graphs import oracle
from tests.real_models import FOLDER, built, samples


@pytest.mark.gpu
@pytest.mark.parametrize("name", sorted({*NAMES, *(path.name for path in FOLDER.glob("*"))}))
def test_agrees_with_the_reference(name, caplog):
    model = load_model(built(name))
    reference, cuda = create_worker(model, "reference"), create_worker(model, "cuda")
    tolerance = Tolerance(model)

    def error(got, expected):
        if [x.shape for x in got.values()] != [x.shape for x in expected.values()]:
            return np.inf
        return np.max([*map(tolerance.error, got.values(), expected.values())])

    cases = {k: (x, reference.execute_and_wait(x, seed=0)) for k, x in samples(name).items()}
    # Call by call, while capturing, and as graphs.
    worst = np.max([error(cuda.execute_and_wait(x, seed=0), y) for x, y in [*cases.values()] * 3])
    if worst > (limit := tolerance.limit(0)):  # what amplifies rounding does so in ONNX Runtime too
        feed, expected = cases["single"]
        limit = tolerance.limit(error(oracle(built(name), feed), expected))
    assert worst <= limit < 1
    assert caplog.text == ""
