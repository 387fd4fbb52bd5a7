"""Threads that help with a run come and go at any moment. No answer may depend on it."""

import time
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from snoek_engine import WorkerConfig, create_worker, load_model
from snoek_engine.backends.cpu import workspace
from tests.engine.graphs import assert_close, model_of, normal, worker_of

rng = np.random.default_rng(0)
WEIGHTS = normal(rng, 256, 256, scale=1 / 16)
NODES = "a = MatMul(x, w) b = Softmax(a) c = MatMul(a, w) y = Add(b, c)"
MODEL = model_of(NODES, {"x": normal(rng, 1, 256)}, {"w": WEIGHTS}, static=True)


def test_workers_that_compete_for_helpers_keep_their_own_answers():
    model, reference = load_model(MODEL), worker_of(MODEL, "reference")
    requests = [{"x": normal(rng, rows, 256)} for rows in rng.integers(70, 400, 12)]
    expected = [*map(reference.execute_and_wait, requests)]

    def use(seed):
        for i in np.random.default_rng(seed).integers(len(requests), size=20):
            # The arena is given up while a late helper may still be on its way.
            with create_worker(model, "cpu", WorkerConfig(threads=5)) as worker:
                for _ in range(2):
                    assert_close(worker.execute_and_wait(requests[i]), expected[i])

    with ThreadPoolExecutor(3) as threads:
        list(threads.map(use, range(3)))


def test_a_helper_that_has_gone_to_sleep_keeps_no_arena(monkeypatch):
    arenas, allocate = [], workspace.allocate

    def noted(size):
        memory, address = allocate(size)
        arenas.append(weakref.ref(memory))
        return memory, address

    monkeypatch.setattr(workspace, "allocate", noted)
    with worker_of(MODEL, threads=2) as worker:
        worker.execute_and_wait({"x": normal(rng, 400, 256)})
    del worker
    deadline = time.monotonic() + 30
    while any(arena() is not None for arena in arenas) and time.monotonic() < deadline:
        time.sleep(0.01)
    assert [arena() for arena in arenas] == [None] * len(arenas) != []
