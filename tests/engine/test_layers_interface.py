"""The builder and the immediate backend as a user meets them: errors, memory, chance and docs."""

import gc
import inspect
import math
import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest import mock

import numpy as np
import onnx
import pytest

import snoek_engine
from snoek_engine import (
    Allocator,
    ModelBuilder,
    RecurrentState,
    StaleTensor,
    Tensor,
    adjust_pad_to_pool,
    create_backend,
    create_worker,
    load_model,
)
from snoek_engine.layers import immediate
from tests.engine.graphs import normal, oracle, watching

ROOT = Path(__file__).parents[2]
REFERENCE_PAGE = ROOT.parent / "shared/notes/api-pages/barracuda-reference-cpu-ops.txt"

IMAGE, KERNEL, BIAS = np.ones((2, 4, 5, 3)), np.ones((2, 2, 3, 6)), np.ones(6)
DRAWS = 40_000


@pytest.fixture
def ops(backend):
    return create_backend(backend, seed=1)


MISTAKES = [
    ("relu", [np.ones((2, 2, 2))], r"\[N, H, W, C\]"),
    ("relu", [np.ones((0, 2))], "at least 1"),
    ("relu", ["text"], "real numbers"),
    ("relu", [ModelBuilder().input("x", [1, 2])], "another ModelBuilder"),
    ("clip", [IMAGE, 2, 1], "max needs a number from 2"),
    ("elu", [IMAGE, math.nan], "alpha needs a number"),
    ("leaky_relu", [IMAGE, 1.5], "alpha needs"),
    ("prelu", [IMAGE, np.ones(7)], "divides"),
    ("add", [[]], "at least one"),
    ("add", [[IMAGE], IMAGE], "either tensors or one list"),
    ("add", [IMAGE, BIAS], "equal sizes or a 1"),
    ("less", [IMAGE, BIAS], "equal sizes or a 1"),
    ("matmul", [IMAGE, IMAGE], "two axes above 1"),
    ("matmul", [BIAS, BIAS], "inner sizes"),
    ("dense", [IMAGE, np.ones((59, 6)), BIAS], r"weights needs shape \[60, 1, 1, out\]"),
    ("dense", [IMAGE, np.ones((60, 5)), BIAS], "bias needs a vector of 5"),
    ("scale_bias", [IMAGE, BIAS, BIAS], "scale needs a vector of 3"),
    ("conv2d", [IMAGE, KERNEL[:, :, :2], BIAS], r"\[height, width, 3, out\]"),
    ("conv2d", [IMAGE, KERNEL, BIAS, [0, 1]], "stride needs 2 whole"),
    ("conv2d", [IMAGE, KERNEL, BIAS, 2], "stride needs 2 whole"),
    ("conv2d", [IMAGE, KERNEL, BIAS, [1, 1], [-3, 0, 0, 0]], "starts with -1 or -2"),
    ("depthwise_conv2d", [IMAGE, KERNEL, BIAS], r"\[height, width, 1, 3\]"),
    ("conv2d_trans", [IMAGE, KERNEL, BIAS, [2, 2], [0] * 4, [2, 0]], "below the stride"),
    ("conv2d_trans", [IMAGE, KERNEL, BIAS, [1, 1], [3] * 4], "leaves no output"),
    ("max_pool2d", [IMAGE, [5, 5]], "does not fit"),
    ("avg_pool2d", [IMAGE, [1.5, 2]], "pool needs 2 whole"),
    ("upsample2d", [IMAGE, [2**15, 2**15]], "may have 2147483647 values"),
    ("border2d", [IMAGE, [-3, 0, -2, 0]], "crops all"),
    ("pad2d_edge", [IMAGE, [2**20, 0, 0, 0]], "a padded size"),
    ("normalization", [IMAGE, BIAS[:3], BIAS[:3], 1, 2], "channels"),
    ("lrn", [IMAGE, 1, 1, 1, 0], "size needs"),
    ("reduce_sum", [IMAGE, 4], "axis needs a whole number from -4 to 3"),
    ("reshape", [IMAGE, [7, 1, 1, -1]], "cannot hold"),
    ("reshape", [IMAGE, [-1, 1, 1, -1]], "cannot hold"),
    ("transpose", [IMAGE], "two axes above 1"),
    ("concat", [[IMAGE, IMAGE[:1]], 3], "differ only on axis 3"),
    ("tile", [IMAGE, [1, 1, 0, 1]], "repeats needs"),
    ("strided_slice", [IMAGE, [0, 0, 0, 3], [0, 0, 0, 9]], "nothing on axis 3"),
    ("strided_slice", [IMAGE, [0] * 4, [0] * 4, [1, 1, 1, -1]], "stride needs"),
    ("one_hot", [IMAGE, 0], "depth needs"),
    ("random_normal", [[1, 2], 0, -1], "scale needs"),
    ("random_uniform", [[None, 2]], "fixed size"),
    ("multinomial", [IMAGE, 1, -1], "seed needs"),
    ("dropout", [IMAGE, 1.1], "rate needs"),
]


@pytest.mark.parametrize("make", [ModelBuilder, create_backend])
@pytest.mark.parametrize(("layer", "arguments", "says"), MISTAKES)
def test_a_mistake_is_raised_at_the_call(make, layer, arguments, says):
    with pytest.raises(ValueError, match=f"^{layer}: .*{says}"):
        getattr(make(), layer)(*arguments)


def test_an_index_out_of_range_is_refused(ops):
    with pytest.raises(ValueError, match="Gather"):
        ops.gather(IMAGE, np.array([3]))


def test_a_negative_default_adjustment_crops(ops):
    kernel = np.arange(5).reshape(1, 5, 1, 1)
    assert ops.conv2d_trans(1, kernel, 0, [3, 1]).numpy().ravel().tolist() == [0, 1, 2, 3]


@pytest.mark.parametrize("x", [[1, 7, 6, 3], np.ones((1, 7, 6, 3)), Tensor(np.ones((1, 7, 6, 3)))])
def test_pads_adjust_to_shapes_arrays_and_tensors(x):
    assert adjust_pad_to_pool(x, [3, 4], [2, 3], [-1] * 4) == [0, 1, 1, 2]
    assert adjust_pad_to_pool(x, [3, 4], [2, 3], (1, 2, 3, 4)) == [1, 2, 3, 4]


def test_repeated_calls_load_once_and_changed_weights_count(ops):
    rng = np.random.default_rng(0)
    kernel, weights = normal(rng, 2, 2, 3, 6), normal(rng, 60, 6)

    def run():
        ops.random_normal([3, 7], seed=rng.integers(99))
        return ops.conv2d(IMAGE, kernel, 0 * BIAS), ops.dense(IMAGE, weights, 0 * BIAS)

    before = run()
    with mock.patch.object(immediate, "load_model", wraps=load_model) as load:
        weights *= 2
        run()
        assert load.call_count == 0
    kernel *= 2
    for old, new in zip(before, run(), strict=True):
        np.testing.assert_allclose(new, 2 * old.numpy(), rtol=1e-5)


@pytest.mark.parametrize(("bound", "value"), [("GRAPHS_KEPT", 3), ("CONSTANT_BYTES_KEPT", 24)])
def test_only_the_last_graphs_are_kept(monkeypatch, bound, value):
    monkeypatch.setattr(immediate, "_compiled", immediate._Compiled())
    monkeypatch.setattr(immediate, bound, value)
    ops, loads = create_backend(), []
    with mock.patch.object(immediate, "load_model", wraps=load_model) as load:
        for high in (1, 2, 3, 1, 4, 1, 2):
            ops.clip(BIAS, 0, high)
            loads.append(load.call_count)
    assert loads == [1, 2, 3, 3, 4, 4, 5]


def test_the_cpu_backend_uses_its_kernels():
    ops = create_backend("cpu")
    with watching() as seen:
        pooled = ops.max_pool2d(ops.swish(ops.conv2d(IMAGE, KERNEL, BIAS)), [2, 2])
        ops.one_hot(ops.softmax(ops.dense(pooled, np.ones((36, 6)), BIAS)), 3)
    assert seen.host == []


def test_threads_can_share_a_backend(ops):
    def square(value):
        return np.unique(ops.mul([np.full((64, 999), value)] * 2)).tolist()

    with ThreadPoolExecutor(4) as threads:
        assert list(threads.map(square, range(200))) == [[value**2] for value in range(200)]


def test_results_are_lent_by_the_allocator():
    allocator = Allocator()
    ops = create_backend("cpu", allocator)
    gc.disable()  # memory has to return without a collection
    try:
        for _ in range(5):
            ops.neg(ops.neg(IMAGE))
        assert (allocator.busy_bytes, allocator.free_bytes) == (0, 2 * 4 * IMAGE.size)
    finally:
        gc.enable()
    lent, kept = ops.neg(IMAGE), ops.neg(IMAGE).take_ownership()
    view = ops.flatten(lent)
    ops.reset_allocator()
    for stale in (lent, view):
        with pytest.raises(StaleTensor):
            ops.neg(stale)
    assert allocator.free_bytes == 4 * IMAGE.size
    ops.reset_allocator(keep_cached=False)
    assert allocator.total_bytes == 0
    np.testing.assert_array_equal(kept, -IMAGE)


def test_tensors_give_views_and_arrays_copies(ops):
    x, shape = ops.new_tensor([2, 6]), [3, 2, 2, 1]
    x.numpy()[...] = 7
    assert x.shape == ops.new_tensor_like(np.ones((2, 6))).shape == (2, 1, 1, 6)
    for view in (ops.copy(x), ops.flatten(x), ops.reshape(x, shape)):
        assert np.shares_memory(view.numpy(), x.numpy())
    for copy in (ops.copy_and_reshape(x, shape), ops.reshape(x.numpy(), shape)):
        assert not np.shares_memory(copy.numpy(), x.numpy())
        np.testing.assert_array_equal(copy, np.full(shape, 7, np.float32), strict=True)


def test_a_workers_output_can_be_prepared_and_used(ops):
    builder = ModelBuilder()
    builder.output(builder.neg(builder.input("x", [None, 6])), "y")
    with create_worker(builder.build()) as worker:
        first, second = (worker.execute(ops.prepare(BIAS)).fetch() for _ in range(2))
        assert ops.prepare(first) is first
        ops.wait_for_completion(second)
        assert first.ready
        assert second.ready
        assert ops.reduce_sum(ops.add(first, second)).numpy().item() == -12


def assert_shares(values, expected):
    """Each whole value's share is within five standard errors of its probability."""
    values, expected = np.ravel(values).astype(int), np.array(expected)
    errors = np.sqrt(expected * (1 - expected) / len(values))
    shares = np.bincount(values, minlength=len(expected)) / len(values)
    assert (abs(shares - expected) <= 5 * errors).all(), shares


def assert_normal(values, mean, deviation):
    assert_shares(
        np.digitize(values, mean + deviation * np.arange(-2, 3)),
        [0.02275, 0.13591, 0.34134, 0.34134, 0.13591, 0.02275],
    )


LOGITS = np.array([[5, -np.inf, 5 + math.log(3)]], np.float32)


def sampling(ops, ones):
    return {
        "normal": ops.random_normal([DRAWS // 4, 4], 3, 2),
        "uniform": ops.random_uniform(ones, 2, 4),
        "choice": ops.multinomial(LOGITS, DRAWS),
        "dropped": ops.dropout(ones, 0.75),
    }


def assert_distributions(drawn):
    assert_normal(drawn["normal"], 3, 2)
    assert_shares(drawn["uniform"], [0, 0, 0.25, 0.25, 0.25, 0.25])
    assert_shares(drawn["choice"], [0.25, 0, 0.75])
    assert_shares(drawn["dropped"], [0.75, 0, 0, 0, 0.25])


def test_distributions_at_once(ops):
    assert_distributions(sampling(ops, np.ones((DRAWS // 4, 4))))
    assert_shares([ops.bernoulli(0.2) for _ in range(4000)], [0.8, 0.2])
    assert_normal([ops.gaussian(1, 3) for _ in range(4000)], 1, 3)
    assert (ops.dropout(IMAGE, 0).numpy().min(), ops.dropout(IMAGE, 1).numpy().max()) == (1, 0)


def test_distributions_recorded_and_saved(tmp_path):
    builder, inputs = ModelBuilder(), {"x": np.ones((DRAWS // 4, 1, 1, 4), np.float32)}
    for name, value in sampling(builder, builder.input("x", [None, 4])).items():
        builder.output(value, name)
    model = builder.build()
    for backend in ("reference", "cpu"):
        assert_distributions(create_worker(model, backend).execute_and_wait(inputs, seed=1))
    model.save(path := tmp_path / "model.onnx")
    onnx.checker.check_model(path, full_check=True)
    assert_distributions(oracle(path, inputs))


def test_seeds_repeat_calls_and_sequences_on_both_backends():
    def sequence(backend, seed):
        ops = create_backend(backend, seed=seed)
        return [ops.random_uniform([1], seed=given).numpy().item() for given in (5, None, None, 5)]

    first, other = sequence("cpu", 1), sequence("cpu", 2)
    assert first == sequence("reference", 1)
    assert first[0] == first[3] == other[0]
    assert len({*first, *other}) == 5


def test_a_recorded_seed_makes_new_workers_repeat():
    def draw(seed):
        builder = ModelBuilder()
        builder.output(builder.random_normal([1], seed=seed), "y")
        return create_worker(builder.build()).execute_and_wait({})["y"].item()

    assert draw(1) == draw(1) != draw(2)


def test_a_built_model_serves_any_batch_and_keeps_its_memories_when_saved(tmp_path):
    builder, step = ModelBuilder(), np.ones(2, np.float32)
    x, total = builder.input("x", [None, 2]), builder.input("total", [None, 2])
    builder.memory(total, builder.add(total, x, builder.constant(step, "step")), "new_total")
    step[:] = 100  # the builder has its own copy
    builder.build().save(tmp_path / "model.onnx")
    model = load_model(tmp_path / "model.onnx")
    assert model.memories == (("total", "new_total"),)
    with create_worker(model) as worker:
        for batch in (1, 3):
            state = RecurrentState(model, batch)
            inputs = {"x": np.ones((batch, 1, 1, 2), np.float32)}
            for expected in (2, 4):
                got = worker.execute_and_wait(inputs, state=state)["new_total"]
                assert got.tolist() == [[[[expected] * 2]]] * batch


BUILDING_MISTAKES = {
    "needs an output": lambda b, x: b.build(),
    "'x' is taken": lambda b, x: b.named(b.neg(x), "x"),
    "'y' is taken": lambda b, x: (b.output(x, "y"), b.output(b.neg(x), "y")),
    "needs to be text": lambda b, x: b.input("", [1, 1]),
    "whole 32-bit numbers": lambda b, x: b.input("y", [1, None, 2, 2]),
    "needs an input": lambda b, x: b.memory(b.neg(x), x, "y"),
    "not yet a memory": lambda b, x: (b.memory(x, x, "y"), b.memory(x, x, "z")),
    "its own shape": lambda b, x: b.memory(x, b.reduce_sum(x), "y"),
    "fixed size": lambda b, x: b.transpose(x),
    "columns of y fixed": lambda b, x: b.matmul(x, x, transpose_y=True),
    "cannot hold": lambda b, x: b.reshape(x, [1, 1, 1, -1]),
    "equal sizes or a 1": lambda b, x: b.add(x, np.ones((2, 6))),
}


@pytest.mark.parametrize(("says", "mistake"), BUILDING_MISTAKES.items(), ids=BUILDING_MISTAKES)
def test_mistakes_in_building(says, mistake):
    builder = ModelBuilder()
    with pytest.raises(ValueError, match=says):
        mistake(builder, builder.input("x", [None, 6]))


def test_layers_along_a_variable_batch():
    builder, ops = ModelBuilder(), create_backend("reference")
    layers = {
        "gram": lambda ops, x: ops.matmul(x, x, transpose_x=True),
        "joined": lambda ops, x: ops.concat([x, x, BIAS], 0),
        "regrouped": lambda ops, x: ops.reshape(x, [-1, 1, 1, 2]),
        "far back": lambda ops, x: ops.strided_slice(x, [-61, 0, 0, 0], [-60, 0, 0, 0]),
        "last": lambda ops, x: ops.strided_slice(x, [-1, 0, 0, 0], [0] * 4, [0, 1, 1, 1]),
        "groups": lambda ops, x: ops.normalization(x, BIAS, BIAS, pool=3),
        "looked up": lambda ops, x: ops.gather(np.eye(2), ops.greater(x, 0), 0),
    }
    x = builder.input("x", [None, 6])
    for name, layer in layers.items():
        builder.output(layer(builder, x), name)
    worker = create_worker(builder.build())
    for batch in (1, 3, 5):
        x = normal(np.random.default_rng(batch), batch, 1, 1, 6)
        for name, got in worker.execute_and_wait(x).items():
            np.testing.assert_allclose(got, layers[name](ops, x).numpy(), atol=1e-5, strict=True)


def documented():
    """Barracuda's names, each with Snoek's name and its parameters."""
    section = (
        (ROOT / "docs/api-map.md")
        .read_text()
        .split("## Barracuda's ReferenceCPUOps")[1]
        .split("## ")[0]
    )
    names = {}
    for theirs, ours in re.findall(r"^\| (`[A-Z].*?) \| (.*?) \|", section, re.M):
        calls = re.findall(r"`(\w+)\((.*?)\)`", ours)
        names.update(zip(re.findall(r"\w+", theirs), calls, strict=True))
    return names


def test_the_page_names_every_method_with_its_parameters():
    ops = create_backend()
    for name, parameters in documented().values():
        function = getattr(ops, name, None) or getattr(snoek_engine, name)
        listed = parameters.split(", ")
        assert list(inspect.signature(function).parameters)[: len(listed)] == listed
    methods = {name for name in dir(ops) if name[0] != "_" and callable(getattr(ops, name))}
    assert methods <= {name for name, _ in documented().values()}


@pytest.mark.skipif(not REFERENCE_PAGE.exists(), reason="needs Barracuda's page in ../shared")
def test_the_page_maps_every_member_of_barracudas():
    members = set(re.findall(r"^(\w+)\(.*\)$", REFERENCE_PAGE.read_text(), re.M))
    assert documented().keys() == members | {"AdjustPadToPool"}
