"""A worker repeats its last form of inputs in native code. Nothing else may get that far."""

import pickle
import sys
from unittest import mock

import numpy as np
import pytest

from snoek_engine import InvalidInput, StaleTensor
from snoek_engine.executable import Executable
from tests.engine.graphs import assert_close, ints, model_of, normal, worker_of

rng = np.random.default_rng(0)
X, W = normal(rng, 3, 4), normal(rng, 4, 5)


@pytest.fixture
def worker():
    """One that has just run X."""
    model = model_of("y = MatMul(x, w) z = Shape(x)", {"x": X}, {"w": W}, "yz", static=True)
    with worker_of(model) as worker:
        worker.execute_and_wait({"x": X})
        yield worker


def expected(x):
    return {"y": x @ W, "z": ints(*x.shape)}


def test_a_repeated_form_runs_no_python_and_gives_outputs_of_its_own(worker):
    feeds = [normal(rng, 3, 4), pickle.loads(pickle.dumps(X))]  # its type is another object
    with mock.patch.object(Executable, "check", side_effect=AssertionError):
        first, second = (worker.execute_and_wait({"x": x}) for x in feeds)
    assert_close(first, expected(feeds[0]))
    for array in first.values():
        assert array.flags.owndata
        array[...] = 0
    assert_close(second, expected(X))
    assert_close(worker.execute_and_wait({"x": X}), expected(X))


WRONG = {
    "type of the same size": {"x": X.view(np.int32)},
    "byte order": {"x": X.astype(">f4")},
    "shape of the same size": {"x": X.reshape(4, 3)},
    "rank": {"x": X[..., None]},
    "name": {"X": X},
    "one too many": {"x": X, "w": W},
    "none": {},
    "list": {"x": X.tolist()},
}


@pytest.mark.parametrize("inputs", WRONG.values(), ids=WRONG)
def test_wrong_inputs_are_still_refused(worker, inputs):
    with pytest.raises(InvalidInput):
        worker.execute_and_wait(inputs)


@pytest.mark.parametrize("x", [X[::-1], np.asfortranarray(X), X[:2], X.view(np.recarray)])
def test_other_layouts_and_sizes_are_read_as_they_are(worker, x):
    for inputs in ({"x": x}, [x], x):
        assert_close(worker.execute_and_wait(inputs), expected(np.asarray(x)))


def test_a_repeated_run_still_ends_loans_and_a_closed_worker_refuses_it(worker):
    borrowed = worker.execute({"x": X}).peek("y")
    worker.execute_and_wait({"x": X})
    with pytest.raises(StaleTensor):
        borrowed.numpy()
    worker.close()
    with pytest.raises(RuntimeError, match="closed"):
        worker.execute_and_wait({"x": X})


def test_no_reference_is_gained_or_lost(worker):
    inputs = {"x": X}
    things = X, inputs, X.dtype, worker.model.outputs.names[0]
    before = [*map(sys.getrefcount, things)]
    for _ in range(1000):
        worker.execute_and_wait(inputs)
    assert [*map(sys.getrefcount, things)] == before
    outputs, plain = worker.execute_and_wait(inputs), {"y": X.copy()}
    counts = [sys.getrefcount(outputs), sys.getrefcount(outputs["y"])]
    usual = [sys.getrefcount(plain), sys.getrefcount(plain["y"])]  # which Python 3.14 lowered
    assert counts == usual


@pytest.mark.parametrize("seed", range(3))
def test_any_sequence_of_calls_agrees_with_the_reference(seed):
    """Sizes are read from values, numbers are drawn, and an index may be out of range."""
    rng = np.random.default_rng(seed)
    nodes = "r = Reshape(x, n) g = Gather(r, i) u = RandomUniformLike(g) y = Add(g, u)"
    model = model_of(nodes, {"x": normal(rng, 12), "n": ints(3, 4), "i": ints(0), "unused": X})
    workers = [worker_of(model, backend, seed=seed) for backend in ("cpu", "reference")]
    for _ in range(60):
        inputs = {"x": normal(rng, 12), "n": ints(rng.choice([2, 3]), -1), "unused": X}
        inputs["i"], own_seed = rng.integers(-3, 3, rng.choice([1, 1, 2])), rng.choice([None, 7])
        results = []
        for worker in workers:
            try:
                results.append(worker.execute_and_wait(inputs, seed=own_seed))
            except InvalidInput:
                results.append({})
        assert_close(*results)
