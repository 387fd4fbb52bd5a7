"""Workers and pools, as a user of the library sees them."""

import gc
import os
import tracemalloc
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from snoek_engine import (
    BackendType,
    DeviceType,
    InvalidInput,
    WorkerConfig,
    WorkerPool,
    available_cores,
    best_backend_for,
    create_worker,
    is_type,
    load_model,
)
from tests.engine.graphs import assert_close, model_of, normal, worker_of

rng = np.random.default_rng(0)
W, X = normal(rng, 300, 300), normal(rng, 2, 300)
LAYER = model_of("y = MatMul(x, w)", {"x": X}, {"w": W})


def test_the_caller_owns_every_output(backend):
    nodes = "y = Relu(x) same = Identity(y) t = Transpose(x) c = Identity(w) s = Shape(x)"
    names = ["y", "same", "t", "c", "s", "x"]
    worker = worker_of(model_of(nodes, {"x": X}, {"w": W}, names), backend)
    x = X.copy()
    expected = dict(zip(names, [X.clip(0), X.clip(0), X.T, W, np.array(X.shape), X], strict=True))
    kept = worker.execute_and_wait({"x": x})
    for name, array in worker.execute_and_wait({"x": x}).items():
        assert array.flags.c_contiguous
        np.testing.assert_array_equal(array, expected[name])
        array[...] = 7
    assert_close(worker.execute_and_wait({"x": x}), expected)
    worker.execute_and_wait({"x": -x})
    x[...] = 0
    assert_close(kept, expected)


def test_inputs_may_be_read_only_unaligned_or_strided(backend):
    worker = worker_of(LAYER, backend)
    unaligned = np.frombuffer(b"?" + X.tobytes(), np.float32, offset=1).reshape(X.shape)
    for x in (unaligned, np.asfortranarray(X), X[::-1], np.broadcast_to(X[0], X.shape)):
        assert_close(worker.execute_and_wait({"x": x}), {"y": x @ W})


BAD_INPUTS = {
    "missing": ({}, "Missing input 'x'"),
    "unknown": ({"x": X, "z": X}, "Unknown input 'z'"),
    "type": ({"x": X.astype(float)}, "needs type FP32, got FP64"),
    "byte order": ({"x": X.astype(">f4")}, "needs type FP32, got >f4"),
    "rank": ({"x": X[0]}, r"needs shape \[\?, \?\], got \[300\]"),
    "list": ({"x": X.tolist()}, "needs a numpy array"),
}


@pytest.mark.parametrize(("inputs", "message"), BAD_INPUTS.values(), ids=BAD_INPUTS)
def test_bad_inputs_are_named_even_after_good_ones(inputs, message):
    worker = worker_of(LAYER)
    worker.execute_and_wait({"x": X})
    with pytest.raises(InvalidInput, match=message):
        worker.execute_and_wait(inputs)


def test_choosing_a_backend():
    model = load_model(LAYER)
    assert create_worker(model).backend == create_worker(model, device="cpu").backend == "cpu"
    with pytest.raises(ValueError, match="does not run on device 'gpu'"):
        create_worker(model, "cpu", device="gpu")


def test_devices_and_their_backends():
    assert [best_backend_for(device) for device in DeviceType] == ["cpu", "cuda"]
    assert [kind for kind in BackendType if is_type(kind, "cpu")] == ["reference", "cpu"]
    assert [kind for kind in BackendType if is_type(kind, "gpu")] == ["cuda"]


def test_taking_the_weights_over_leaves_one_copy():
    nodes = "a = Conv(x, filters) f = Flatten(a) g = Gemm<transB = 1>(f, w) y = Add(g, table)"
    constants = {"filters": normal(rng, 512, 512, 1, 2), "w": normal(rng, 1024, 512)}
    constants["table"] = normal(rng, 512, 1, 1024)
    x = normal(rng, 1, 512, 1, 2)
    source = model_of(nodes, {"x": x}, constants, static=True)  # too small for Winograd's weights
    expected = worker_of(source, "reference").execute_and_wait(x)
    worker_of(source)  # so that what is imported on first use is not counted
    tracemalloc.start()
    model = load_model(source)
    worker = create_worker(model, "cpu", WorkerConfig(take_over_weights=True))
    gc.collect()
    held, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert 1 < held / len(source) < 1.1
    assert_close(worker.execute_and_wait(x), expected)
    assert_close(create_worker(model, "cpu").execute_and_wait(x), expected)
    with pytest.raises(RuntimeError, match="weights"):
        create_worker(model, "reference")


def test_a_closed_worker_or_pool_says_so():
    model = load_model(LAYER)
    for runner in (create_worker(model), WorkerPool(model)):
        with runner:
            runner.execute_and_wait({"x": X})
        with pytest.raises(RuntimeError, match="is closed"):
            runner.execute_and_wait({"x": X})


def test_a_second_thread_on_one_worker_is_refused():
    worker = worker_of(LAYER)

    class Intruding:
        def __array__(self, **_):
            with ThreadPoolExecutor() as other, pytest.raises(RuntimeError, match="WorkerPool"):
                other.submit(worker.execute_and_wait, {"x": -X}).result()
            intrusions.append(1)
            return X

    intrusions = []
    assert_close(worker.execute_and_wait(Intruding()), {"y": X @ W})
    assert intrusions


def test_workers_share_a_program_that_ends_with_its_model(backend):
    model = load_model(LAYER)
    first, second = create_worker(model, backend), create_worker(model, backend)
    assert first.program is second.program
    first.execute_and_wait({"x": X})
    program = weakref.ref(first.program)
    del model, first, second
    gc.collect()
    assert program() is None


def test_a_pool_gives_each_caller_its_own_answer(backend):
    def call(seed):
        x = normal(np.random.default_rng(seed), 1 + seed % 150, 300)
        assert_close(pool.execute_and_wait({"x": x}), {"y": x @ W})

    with WorkerPool(load_model(LAYER), backend, WorkerConfig(threads=3), size=3) as pool:
        pool.warm_up()
        with ThreadPoolExecutor(8) as callers:
            assert len(list(callers.map(call, range(400)))) == 400


QUOTAS = {
    "no cgroup": ({}, None),
    "no limit": ({"cpu.max": "max 100000\n"}, None),
    "one core": ({"cpu.max": "100000 100000\n"}, 1),
    "half a core": ({"cpu.max": "50000 100000\n"}, 1),
    "more than the machine has": ({"cpu.max": "900000000 100000\n"}, None),
    "version 1": ({"cpu/cpu.cfs_quota_us": "150000\n", "cpu/cpu.cfs_period_us": "100000\n"}, 1),
    "version 1, no limit": ({"cpu/cpu.cfs_quota_us": "-1\n", "cpu/cpu.cfs_period_us": "1\n"}, None),
}


@pytest.mark.parametrize(("files", "cores"), QUOTAS.values(), ids=QUOTAS)
def test_the_core_count_follows_the_container_quota(tmp_path, monkeypatch, files, cores):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(8), raising=False)
    (tmp_path / "cpu").mkdir()
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    assert available_cores(tmp_path) == (cores or 8)


def test_a_constant_size_holds_on_an_empty_input(backend):
    x = np.zeros((0, 4), np.float32)
    model = model_of("y, i = TopK(x, k)", {"x": x}, {"k": np.array([3])})
    assert worker_of(model, backend).execute_and_wait(x)["y"].shape == (0, 3)
