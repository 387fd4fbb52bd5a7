"""What only a GPU can show: streams, graphs, tensors that stay there, and running out of memory."""

import gc
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from snoek_engine import (
    Buffer,
    InvalidInput,
    StaleTensor,
    Tensor,
    Unavailable,
    WorkerConfig,
    WorkerPool,
    create_worker,
    fastest_backend,
    gpu_count,
    load_model,
)
from snoek_engine.backends.cuda.expressions import ACTIVATIONS
from snoek_engine.devices import load_cupy
from tests.engine.graphs import assert_close, ints, model_of, normal, worker_of

pytestmark = pytest.mark.gpu


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def cupy():
    return load_cupy()


def layers(rng, width, count=3):
    nodes = " ".join(f"a{i} = MatMul(h{i}, w) h{i + 1} = Tanh(a{i})" for i in range(count))
    constants = {"w": normal(rng, width, width, scale=width**-0.5)}
    return model_of(nodes, {"h0": normal(rng, 1, width)}, constants, [f"h{count}"], static=True)


def test_shapes_come_and_go_while_the_arena_grows_and_graphs_are_dropped(rng, monkeypatch):
    monkeypatch.setattr("snoek_engine.backends.cuda.runtime.workspace.GRAPHS_KEPT", 3)
    model = layers(rng, 64)
    worker, reference = (
        create_worker(load_model(model), device="gpu"),
        worker_of(model, "reference"),
    )
    feeds = [normal(rng, rows, 64) for rows in rng.choice([1, 2, 5, 300, 9000, 40_000], 40)]
    results = [worker.execute_and_wait(x) for x in feeds]
    for x, result in zip(feeds, results, strict=True):
        assert_close(result, reference.execute_and_wait(x))


def test_exact_is_float32_and_fast_is_not(rng):
    a, b = normal(rng, 512, 768), normal(rng, 768, 512)
    model, right = model_of("y = MatMul(a, b)", {"a": a}, {"b": b}), a.astype(float) @ b
    exact, fast = (
        np.linalg.norm(worker_of(model, "cuda", precision=name).execute_and_wait(a)["y"] - right)
        / np.linalg.norm(right)
        for name in ("exact", "fast")
    )
    assert exact < 1e-6 < 1e-5 < fast < 1e-3


def test_a_pool_keeps_callers_apart_while_another_thread_waits_for_the_device(rng, cupy):
    model, stop = layers(rng, 64), threading.Event()
    feeds = [normal(rng, rows, 64) for rows in rng.integers(1, 40, 400)]
    config = WorkerConfig(gpus=(0, gpu_count() - 1))

    def disturb():
        while not stop.wait(0.002):
            try:
                cupy.cuda.Device().synchronize()
            except cupy.cuda.runtime.CUDARuntimeError:  # CUDA refuses that during a capture
                continue

    with (
        WorkerPool(load_model(model), "cuda", config, size=4) as pool,
        ThreadPoolExecutor(9) as threads,
    ):
        threads.submit(disturb)
        try:
            results = list(threads.map(pool.execute_and_wait, feeds))
        finally:
            stop.set()
    reference = worker_of(model, "reference")
    for x, result in zip(feeds, results, strict=True):
        assert_close(result, reference.execute_and_wait(x))


def test_tensors_pass_between_workers_without_waiting_or_leaving_the_gpu(rng, monkeypatch):
    model, x = layers(rng, 64), normal(rng, 5, 64)
    reference, gate = worker_of(model, "reference"), threading.Event()
    expected = reference.execute_and_wait(reference.execute_and_wait(x)["h3"])
    transfers = "snoek_engine.backends.cuda.runtime.transfers"
    monkeypatch.setattr(f"{transfers}.download", pytest.fail)
    with worker_of(model, "cuda") as first, worker_of(model, "cuda") as second:
        first._background.submit(gate.wait)
        middle = first.execute(x).fetch()
        result, borrowed = second.execute(middle).fetch(), second.peek()
        assert not middle.ready
        assert not result.ready
        gate.set()
        assert (middle.device, result.device, borrowed.device) == ("gpu",) * 3
        second.execute(x * 2).fetch().wait()
    assert_close({"h3": result.numpy()}, expected)
    assert_close(worker_of(model).execute_and_wait(middle), expected)
    with pytest.raises(StaleTensor):
        borrowed.numpy()


def test_upload_attach_detach_and_dlpack(rng, cupy):
    x = normal(rng, 3, 64)
    tensor = Tensor(x).upload_to_device("gpu")
    shared = cupy.from_dlpack(tensor)
    assert (tensor.device, shared.data.ptr) == ("gpu", tensor.array().data.ptr)
    shared *= 2
    assert Tensor.from_dlpack(shared).array().data.ptr == shared.data.ptr
    buffer = tensor.detach_from_device()
    assert tensor.device == "cpu"
    np.testing.assert_array_equal(tensor.numpy(), 2 * x)
    attached = Tensor(np.empty_like(x)).attach_to_device(buffer)
    np.testing.assert_array_equal(attached.reshape([-1]), 2 * x.ravel())
    np.testing.assert_array_equal(Tensor(x).upload_to_device(Buffer(shared)), x)
    model = layers(rng, 64)
    expected = worker_of(model).execute_and_wait(x[::-1])
    assert_close(worker_of(model, "cuda").execute_and_wait({"h0": shared[::-1]}), expected)


def test_definitions_run_between_segments_and_results_share_nothing(rng, caplog):
    nodes = "a = Relu(x) i = NonZero(a) c = CumSum(a, axis) y = Exp(c) z = Dropout(x)"
    x = normal(rng, 4, 5)
    model = model_of(nodes, {"x": x}, {"axis": np.array(1)}, "iyz")
    worker = worker_of(model, "cuda", compare_against="reference")
    first = {name: worker.execute(x).fetch(name) for name in "iyz"}
    second = worker.execute_and_wait(-x)
    reference = worker_of(model, "reference")
    assert_close({name: y.numpy() for name, y in first.items()}, reference.execute_and_wait(x))
    assert_close(second, reference.execute_and_wait(-x))
    assert caplog.text == ""


def test_a_type_that_cupy_lacks_leaves_a_segment_for_the_host(rng):
    x = normal(rng, 3, 4)
    model = model_of("a = Cast<to = 17>(x) b = Transpose(a) y = Cast<to = 1>(b)", {"x": x})
    assert_close(*(worker_of(model, kind).execute_and_wait(x) for kind in ("cuda", "reference")))


def test_an_index_out_of_range_in_a_definition_fails_one_request(rng):
    table = normal(rng, 5)
    worker = worker_of(
        model_of("y = GatherElements(table, at)", {"at": ints(0)}, {"table": table}), "cuda"
    )
    for _ in range(3):
        with pytest.raises(InvalidInput, match=f"{2**40}.*GatherElements node"):
            worker.execute_and_wait(ints(1, 2**40))
        np.testing.assert_array_equal(worker.execute_and_wait(ints(4, -5))["y"], table[[4, 0]])


def test_running_out_of_memory_in_a_definition_fails_one_request(cupy):
    x = np.ones((2, 1))
    model = model_of("t = Transpose(x) a = Add(x, t) y = ReduceSum(a)", {"x": x})
    huge = np.ones((int((cupy.cuda.Device().mem_info[1] / 3) ** 0.5), 1))
    with pytest.raises(InvalidInput, match="limit"):
        worker_of(model, "cuda").execute_and_wait(huge)
    worker = worker_of(model, "cuda", memory_limit=2**50)
    with pytest.raises(Unavailable, match="GPU 0 is out of memory"):
        worker.execute_and_wait(huge)
    assert worker.execute_and_wait(x)["y"] == 8


def test_running_out_of_memory_fails_one_load_or_one_plan(rng, cupy, monkeypatch):
    model, allocate = layers(rng, 64), cupy.cuda.Memory
    worker, x = worker_of(model, "cuda"), normal(rng, 1, 64)
    expected = worker.execute_and_wait(x)
    with monkeypatch.context() as patch:
        patch.setattr(cupy.cuda, "Memory", lambda size: allocate(size + 2**50))
        with pytest.raises(Unavailable, match="GPU 0 is out of memory"):
            worker_of(model, "cuda")
        with pytest.raises(Unavailable, match="GPU 0 is out of memory"):
            worker.execute_and_wait(normal(rng, 100_000, 64))
        assert "out of memory" in fastest_backend(load_model(layers(rng, 2048))).reason
    assert_close(worker.execute_and_wait(x), expected)
    assert_close(worker_of(model, "cuda").execute_and_wait(x), expected)


def test_memory_returns_with_the_model_and_its_workers(rng, monkeypatch, cupy):
    blocks, allocate = [], cupy.cuda.Memory

    class Watched(allocate):
        def __init__(self, size):
            super().__init__(size)
            blocks.append(weakref.ref(self))

    monkeypatch.setattr(cupy.cuda, "Memory", Watched)
    with worker_of(layers(rng, 256), "cuda") as worker:
        for _ in range(3):
            worker.execute_and_wait(normal(rng, 999, 256))
    assert any(block() for block in blocks)
    del worker
    gc.collect()
    assert not any(block() for block in blocks)


def test_a_gpu_that_is_not_there_is_named(rng):
    with pytest.raises(Unavailable, match=f"no GPU {gpu_count()}"):
        worker_of(layers(rng, 4), "cuda", gpus=(gpu_count(),))


def test_auto_takes_the_gpu_for_a_large_model_that_agrees_and_not_for_a_tiny_one(rng, monkeypatch):
    large, config = load_model(layers(rng, 4096, 8)), WorkerConfig(threads=1)
    assert fastest_backend(load_model(layers(rng, 8)), config).backend == "cpu"
    assert fastest_backend(large, config).backend == "cuda"
    monkeypatch.setitem(ACTIVATIONS, "Tanh", "sinf(x)")
    backend, reason = fastest_backend(large, config)
    assert (backend, "differ" in reason) == ("cpu", True)
