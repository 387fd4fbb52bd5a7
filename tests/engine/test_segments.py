"""Native segments among host steps: new shapes, control flow, bad data, limits and threads."""

import subprocess
import sys

import numpy as np
import pytest

from snoek_engine import InvalidInput
from tests.engine.graphs import assert_close, ints, model_of, normal, oracle, watching, worker_of

rng = np.random.default_rng(0)
BOTH = pytest.mark.parametrize("backend", ["reference", "cpu"])


def test_products_stay_native_around_nonzero_and_if():
    nodes = """
        h = MatMul(x, w1)
        score = ReduceSum<keepdims = 0>(h, one) good = Greater(score, zero)
        found = NonZero(good) rows = Squeeze(found, first) kept = Gather(h, rows)
        chosen = If(flag) <
            then_branch = t () => (float[?, ?] a) { p = MatMul(kept, w3) a = Relu(p) },
            else_branch = e () => (float[?, ?] b) { b = Neg(kept) }
        >
        y = MatMul(chosen, w2)
    """
    constants = {"w1": normal(rng, 8, 20), "w2": normal(rng, 20, 3), "w3": normal(rng, 20, 20)}
    constants |= {"one": ints(1), "first": ints(0), "zero": 0.0}
    model = model_of(nodes, {"x": normal(rng, 1, 8), "flag": np.array(True)}, constants)
    worker = worker_of(model)
    for rows, flag in [(9, True), (30, False), (17, True)]:
        inputs = {"x": normal(rng, rows, 8), "flag": np.array(flag)}
        with watching() as seen:
            assert_close(worker.execute_and_wait(inputs), oracle(model, inputs))
        assert seen.host == ["NonZero", "If"]
        assert seen.kernels.count("Product") == 2 + flag
    nothing = {"x": np.zeros((4, 8), np.float32), "flag": np.array(True)}
    assert worker.execute_and_wait(nothing)["y"].shape == (0, 3)


def test_a_plan_depends_on_the_values_that_it_reads_as_sizes():
    nodes = "a = Relu(x) n = Gather(sizes, order) r = Reshape(a, n) y = Softmax(r)"
    inputs = {"x": normal(rng, 12), "sizes": ints(3, 4)}
    model = model_of(nodes, inputs, {"order": ints(1, 0)})
    worker = worker_of(model)
    for sizes in [(3, 4), (2, 6), (3, 4), (-1, 12)]:
        inputs["sizes"] = ints(*sizes)
        assert_close(worker.execute_and_wait(inputs), oracle(model, inputs))
    with pytest.raises(InvalidInput, match=r"cannot reshape.*Reshape node 'r'"):
        worker.execute_and_wait(inputs | {"sizes": ints(5, 5)})


def test_running_never_loads_the_compiler(tmp_path):
    path = tmp_path / "model.onnx"
    path.write_bytes(
        model_of("y = MatMul(x, w)", {"x": normal(rng, 1, 4)}, {"w": normal(rng, 4, 2)})
    )
    program = """if True:
        import subprocess, sys, numpy, snoek_engine
        worker = snoek_engine.create_worker(snoek_engine.load_model(sys.argv[1]))
        del subprocess.Popen
        for rows in (1, 77):
            worker.execute_and_wait({"x": numpy.ones((rows, 4), "float32")})
        sys.exit("numba" in sys.modules)
    """
    subprocess.run([sys.executable, "-c", program, path], check=True)


@BOTH
@pytest.mark.parametrize("dtype", [np.int32, np.int64])
@pytest.mark.parametrize("index", [3, -4, 2**31 - 1, -(2**31)])
def test_an_index_out_of_range_fails_only_its_own_run(backend, dtype, index):
    table = np.float32([[10], [20], [30]])
    good = {"ids": np.array([-3, 2], dtype)}
    worker = worker_of(
        model_of("g = Gather(table, ids) y = Neg(g)", good, {"table": table}), backend
    )
    with pytest.raises(InvalidInput, match=f"index {index} is out of range.* -3 to 2.*Gather"):
        worker.execute_and_wait({"ids": np.array([0, index], dtype)})
    assert worker.execute_and_wait(good)["y"].tolist() == [[-10], [-30]]


MISMATCHES = {
    "dense": ("y = MatMul(x, w)", (2, 5), (1,)),
    "product": ("y = MatMul(x, z)", (2, 5), (4, 2)),
    "channels": ("y = Conv(x, filters)", (1, 3, 5, 5), (1,)),
    "image smaller than the kernel": ("y = Conv(x, filters)", (1, 4, 2, 5), (1,)),
    "broadcast": ("y = Add(x, z)", (2, 5), (4,)),
    "residual": ("a = MatMul(x, w) y = Add(a, z)", (2, 4), (3, 3)),
    "concat": ("y = Concat<axis = 0>(x, z)", (2, 5), (2, 4)),
    "norm": ("y = LayerNormalization(x, z)", (2, 5), (4,)),
    "attention": ("s = MatMul(x, z) p = Softmax(s) y = MatMul(p, z)", (2, 5), (5, 4)),
}


@pytest.mark.parametrize(("nodes", "x", "z"), MISMATCHES.values(), ids=MISMATCHES)
def test_shapes_that_do_not_fit_never_reach_a_kernel(nodes, x, z):
    inputs = {"x": normal(rng, *x), "z": normal(rng, *z)}
    constants = {"w": normal(rng, 4, 3), "filters": normal(rng, 2, 4, 3, 3)}
    with pytest.raises(InvalidInput, match=r"node '.', given shapes"):
        worker_of(model_of(nodes, inputs, constants)).execute_and_wait(inputs)


@pytest.mark.parametrize("op", ["MaxPool<kernel_shape = [2, 2],", "Conv<"])
def test_window_attributes_that_would_overflow_never_reach_a_kernel(op):
    inputs, huge = {"x": normal(rng, 1, 2, 4, 4)}, 2**62
    operands = "x, w" if op == "Conv<" else "x"
    nodes = f"y = {op} strides = [{huge}, 1], pads = [{huge}, 0, {huge}, 0]>({operands})"
    worker = worker_of(model_of(nodes, inputs, {"w": normal(rng, 2, 2, 2, 2)}))
    with watching() as seen, pytest.raises(InvalidInput):
        worker.execute_and_wait(inputs)
    assert seen.kernels == []


def test_definitions_that_take_over_get_the_weights_back_from_their_packed_form(caplog):
    nodes = """
        a = Conv<group = 2>(x, grouped) b = Conv<group = 34>(a, depthwise) c = Conv(b, plain)
        d = MatMul(c, w) e = ReduceSum(empty) y = Add(d, e)
    """
    shapes = {"grouped": (34, 3, 2, 3), "depthwise": (34, 1, 3, 2), "plain": (17, 34, 3, 3)}
    constants = {name: normal(rng, *shape) for name, shape in (shapes | {"w": (4, 19)}).items()}
    inputs = {"x": normal(rng, 2, 6, 8, 9), "empty": normal(rng, 0, 17, 3, 19)}
    model = model_of(nodes, inputs, constants)
    with watching() as seen:
        assert_close(worker_of(model).execute_and_wait(inputs), oracle(model, inputs))
    assert seen.host.count("FusedConv") == 3
    assert "run one by one" in caplog.text


STILL_NATIVE = {
    "an empty past": ("p = MatMul(z, w) q = Mul(p, p) m = Concat<axis = 1>(q, a)", (3, 0, 8), []),
    "a norm with a scale for each item": (
        "m = LayerNormalization(a, z)",
        (3, 1, 8),
        ["LayerNormalization"],
    ),
}


@pytest.mark.parametrize(("nodes", "z", "on_host"), STILL_NATIVE.values(), ids=STILL_NATIVE)
def test_an_odd_node_leaves_its_neighbours_native(nodes, z, on_host):
    inputs = {"x": normal(rng, 3, 2, 8), "z": normal(rng, *z)}
    model = model_of(f"a = MatMul(x, w) {nodes} y = MatMul(m, w)", inputs, {"w": normal(rng, 8, 8)})
    worker = worker_of(model)
    worker.execute_and_wait(inputs)  # planning calls definitions too, to learn empty shapes
    with watching() as seen:
        assert_close(worker.execute_and_wait(inputs), oracle(model, inputs))
    assert seen.host == on_host


GROWING = {
    "broadcast": "t = Transpose(x) y = Less(x, t)",
    "product": "t = Transpose(x) p = Cast<to = 11>(x) q = Cast<to = 11>(t) y = MatMul(p, q)",
    "gather": "t = Transpose(x) i = Cast<to = 7>(x) y = Gather(t, i)",
    "constant": "y = ConstantOfShape(n)",
    "expand": "e = Expand(x, n) y = Sin(e)",
    "tile": "y = Tile(x, n)",
    "pad": "p = Concat<axis = 0>(n, n) y = Pad(x, p)",
    "resize": 'y = Resize(x, "", "", n)',
    "range": "top = ReduceProd<keepdims = 0>(n) one = Div(top, top) y = Range(one, top, one)",
    "one-hot": "d = ReduceMax<keepdims = 0>(n) y = OneHot(x, d, n)",
}


@BOTH
@pytest.mark.parametrize("nodes", GROWING.values(), ids=GROWING)
def test_a_small_request_cannot_ask_numpy_for_too_much(backend, nodes):
    def inputs(size):
        return {"x": np.zeros((size, 1), np.float32), "n": ints(size, size)}

    worker = worker_of(model_of(nodes, inputs(1)), backend, memory_limit=2**20)
    assert worker.execute_and_wait(inputs(9))["y"].size > 9
    with pytest.raises(InvalidInput, match="the limit is 1,048,576"):
        worker.execute_and_wait(inputs(2000))


def test_a_run_past_the_memory_limit_is_refused():
    inputs = {"x": normal(rng, 1), "shape": ints(4)}
    worker = worker_of(model_of("e = Expand(x, shape) y = Relu(e)", inputs), memory_limit=2**20)
    for size in (2**19, 2**50):
        with pytest.raises(InvalidInput, match=r"needs over .* the limit is 1,048,576"):
            worker.execute_and_wait(inputs | {"shape": ints(size)})
    assert worker.execute_and_wait(inputs)["y"].shape == (4,)


def test_plans_and_arenas_are_reused_across_many_shapes():
    w = normal(rng, 8, 8)
    worker = worker_of(model_of("y = MatMul(x, w)", {"x": w}, {"w": w}))
    for rows in [*range(300), 20000, 1, 2, 299, 0]:
        x = normal(rng, rows, 8)
        assert_close(worker.execute_and_wait({"x": x}), {"y": x @ w})


@pytest.mark.parametrize("threads", [1, 2])
def test_a_batch_of_large_images_goes_through_in_turns(threads):
    nodes = """
        a = Conv<pads = [1, 1, 1, 1]>(x, w) b = Relu(a) c = Conv<pads = [1, 1, 1, 1]>(b, w)
        d = Mul(c, x) s = Sub(b, shift) t = Tanh(s) u = Mul(t, t)
        f = MaxPool<kernel_shape = [2, 2]>(u) g = Conv<strides = [9, 9]>(f, w)
        size = Shape(t) mean = ReduceMean(d, first) y = Add(x, mean)
    """
    constants = {"w": normal(rng, 16, 16, 3, 3) / 12, "shift": normal(rng, 16, 1, 1)}
    constants["first"] = ints(0)
    model = model_of(
        nodes, {"x": normal(rng, 1, 16, 48, 48)}, constants, ["b", "g", "y", "size"], static=True
    )
    worker, reference = worker_of(model, threads=threads), worker_of(model, "reference")
    for images in (1, 6, 7, 0):
        x = normal(rng, images, 16, 48, 48)
        x[3:4, 0, 5, 5] = np.nan
        with watching() as seen:
            got = worker.execute_and_wait({"x": x})
        assert_close(got, reference.execute_and_wait({"x": x}))
        if images == 6:
            assert seen.host == []
            turns = 6 if threads == 1 else 3
            assert seen.kernels.count("Copy") >= turns * 4  # one in and three out


@pytest.mark.parametrize("threads", [2, 5])
def test_threads_give_the_answer_of_one(threads):
    nodes = """
        a = Conv<pads = [1, 1, 1, 1]>(x, w) b = Relu(a) c = Conv<pads = [1, 1, 1, 1]>(b, w)
        d = MaxPool<kernel_shape = [2, 2]>(c) e = Conv<strides = [2, 2]>(d, w) y = Softmax(e)
    """
    model = model_of(nodes, {"x": normal(rng, 1, 1, 1, 1)}, {"w": normal(rng, 64, 64, 3, 3) / 24})
    alone, together = worker_of(model), worker_of(model, threads=threads)
    for run in range(30):
        x = normal(rng, 1 + run % 3, 64, 30, 30)
        x[0, 0, 0, 0] = np.inf if run % 5 == 0 else 0
        assert_close(together.execute_and_wait({"x": x}), alone.execute_and_wait({"x": x}), 1e-6)
