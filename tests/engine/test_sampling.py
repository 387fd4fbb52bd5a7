"""Random operators: the generator's exact numbers, their distributions, and what loading keeps."""

import math

import numpy as np
import pytest

from snoek_engine import InvalidInput, InvalidModel, WorkerConfig, create_worker, load_model
from snoek_engine.operators.sampling import draw, noise
from tests.engine.graphs import assert_close, ints, model_of

INT64, DRAWS = 7, 40_000
ZEROS = {"x": np.zeros((DRAWS, 2), np.float32)}


def run(model, backend, inputs, seed=1):
    with create_worker(model, backend, WorkerConfig(threads=1)) as worker:
        return worker.execute_and_wait(inputs, seed=seed)


def sample(nodes, backend, inputs=ZEROS, **options):
    return run(load_model(model_of(nodes, inputs, **options)), backend, inputs)


def assert_follows(chosen, probabilities):
    """Pearson's test at five standard deviations. Classes too rare for it are pooled."""
    counts = np.bincount(chosen.ravel(), minlength=len(probabilities))
    expected = np.asarray(probabilities, float) * chosen.size
    assert not counts[expected == 0].any()
    rare = expected < 10
    assert counts[rare].sum() <= expected[rare].sum() + 5 * expected[rare].sum() ** 0.5 + 1
    statistic, classes = ((counts - expected)[~rare] ** 2 / expected[~rare]).sum(), (~rare).sum()
    assert statistic < classes + 5 * math.sqrt(2 * classes)


def assert_standard_normal(x):
    edges = np.linspace(-3, 3, 13)
    below = [0, *((1 + math.erf(edge / math.sqrt(2))) / 2 for edge in edges), 1]
    assert_follows(np.digitize(x, edges), np.diff(below))


def plain_bits(key, stream, count):
    def mix(z):
        z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9 % 2**64
        z = (z ^ z >> 27) * 0x94D049BB133111EB % 2**64
        return z ^ z >> 31

    start = mix(mix(key % 2**64) ^ stream)
    return [mix((start + (i + 1) * 0x9E3779B97F4A7C15) % 2**64) for i in range(count)]


def test_key_and_stream_zero_give_the_published_splitmix64_sequence():
    expected = [0xE220A8397B1DCDAF, 0x6E789E6AA1B965F4, 0x06C45D188009454F]
    got = noise(np.array([[0, 0]]), ints(3), stream=0, normal=0) * 2**24
    assert got.tolist() == [bits >> 40 for bits in expected]


@pytest.mark.parametrize(("key", "stream"), [(1, 0), (-1, 2**63 - 1), (-(2**63), 12345)])
def test_the_generator_matches_plain_integers(key, stream):
    bits, key = plain_bits(key, stream, 60), np.array([[key, 0]])
    normal = [
        math.sqrt(-2 * math.log(((b >> 32) + 1) / 2**32)) * math.cos(math.tau * (b % 2**32) / 2**32)
        for b in bits
    ]
    got = noise(key, ints(6, 10), stream=stream, normal=1)
    np.testing.assert_array_equal(got, np.float32(normal).reshape(6, 10), strict=True)
    for classes in (1, 2, 5, 8, 9):
        logits = np.random.default_rng(classes).standard_normal((6, classes))
        sums = np.exp(logits - logits.max(1, keepdims=True)).cumsum(1).repeat(10, 0)
        first = [(s > (b >> 11) / 2**53 * s[-1]).argmax() for s, b in zip(sums, bits, strict=True)]
        assert (
            draw(logits, key, stream=stream, sample_size=10, dtype=INT64).ravel().tolist() == first
        )


@pytest.mark.parametrize("form", ["Like<{}>(x)", f"<{{}}, shape = [{DRAWS}, 2]>()"])
def test_normal_and_uniform_have_their_distributions(backend, form):
    normal, uniform = form.format("mean = 3.0, scale = 0.5"), form.format("low = -2.0, high = 6.0")
    got = sample(f"a = RandomNormal{normal} b = RandomUniform{uniform}", backend, outputs="ab")
    assert got["a"].shape == got["b"].shape == (DRAWS, 2)
    assert_standard_normal((got["a"] - 3) / 0.5)
    assert_follows(np.floor(got["b"] + 2).astype(int), [1 / 8] * 8)


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_bernoulli_has_its_probabilities(backend, dtype):
    p = np.tile(np.array([0, 0.25, 1], dtype), (DRAWS, 1))
    y = sample("y = Bernoulli(p)", backend, {"p": p})["y"]
    assert y.dtype == dtype
    for column, chance in zip(y.T, p[0].tolist(), strict=True):
        assert_follows(column.astype(int), [1 - chance, chance])


def test_multinomial_follows_each_row_and_never_draws_a_masked_class(backend):
    probabilities = np.array([[0, 0.2, 0, 0.8, 0], [0.1, 0.2, 0.3, 0.15, 0.25], [0, 0, 0, 0, 1]])
    with np.errstate(divide="ignore"):
        logits = np.float32(np.log(probabilities) + np.array([[1000], [-1000], [0]]))
    y = sample(f"y = Multinomial<sample_size = {DRAWS}>(x)", backend, {"x": logits})["y"]
    for row, expected in zip(y, probabilities, strict=True):
        assert_follows(row, expected)


@pytest.mark.parametrize("row", [[-np.inf, -np.inf], [0, np.inf], [0, np.nan]])
def test_a_row_with_nothing_to_draw_is_rejected(backend, row):
    with pytest.raises(InvalidInput, match=r"from row 1: .* must be finite.* node 'y'"):
        sample("y = Multinomial(x)", backend, {"x": np.float32([[0, 0], row])})


TYPES = {
    "y = RandomNormalLike(x)": "FP16 [?, 3]",
    "y = RandomUniformLike<dtype = 11>(x)": "FP64 [?, 3]",
    "y = RandomNormal<shape = [4], dtype = 10>()": "FP16 [4]",
    "y = RandomUniform<shape: ints = []>()": "FP32 []",
    "y = Bernoulli<dtype = 9>(x)": "BOOL [?, 3]",
    "y = Multinomial(x)": "INT32 [?, 1]",
    "y = Multinomial<dtype = 7, sample_size = 2>(x)": "INT64 [?, 2]",
}


@pytest.mark.parametrize("rows", [0, 5])
@pytest.mark.parametrize(("nodes", "contract"), TYPES.items())
def test_both_backends_give_the_same_of_the_derived_type_and_shape(nodes, contract, rows):
    inputs = {"x": np.full((rows, 3), 0.5, np.float16)}
    model = load_model(model_of(nodes, inputs, static=True))
    assert str(model.outputs) == f"y: {contract}"
    expected = run(model, "reference", inputs)
    model.outputs.check(expected)
    assert_close(run(model, "cpu", inputs), expected)


@pytest.mark.parametrize(
    ("nodes", "message"),
    {
        "y = Multinomial<sample_size = 0>(x)": "sample_size=0",
        "y = Multinomial<dtype = 1>(x)": "FLOAT is not supported",
        "y = RandomNormal<shape = [-1]>()": "shape=",
        "y = RandomUniform()": "shape is missing",
        "i = Shape(x) y = RandomNormalLike(i)": "INT64 is not supported",
    }.items(),
)
def test_a_bad_random_node_is_refused(nodes, message):
    with pytest.raises(InvalidModel, match=message):
        load_model(model_of(nodes, ZEROS))


def test_equal_nodes_of_constants_are_neither_folded_nor_merged(backend):
    nodes = "a = RandomNormalLike<seed = 1.0>(c) b = RandomNormalLike<seed = 1.0>(c)"
    model = load_model(model_of(nodes, {}, {"c": np.zeros(DRAWS, np.float32)}, "ab"))
    first, again, other = (run(model, backend, {}, seed) for seed in (1, 1, 2))
    np.testing.assert_array_equal(first["a"], again["a"])
    assert abs(np.corrcoef([first["a"], first["b"], other["a"]]) - np.eye(3)).max() < 0.03


def test_a_node_draws_the_same_whatever_the_outputs_and_after_saving(tmp_path):
    model = load_model(model_of("a = Bernoulli(x) b = RandomNormalLike(x)", ZEROS, outputs="ab"))
    model.with_outputs(["b"]).save(tmp_path / "b.onnx")
    for other in (model.with_outputs(["b"]), load_model(tmp_path / "b.onnx")):
        np.testing.assert_array_equal(run(other, "cpu", ZEROS)["b"], run(model, "cpu", ZEROS)["b"])


def test_the_seed_attribute_changes_the_numbers():
    one, two = (sample(f"y = RandomNormalLike<seed = {n}.0>(x)", "cpu")["y"] for n in (1, 2))
    assert (one != two).mean() > 0.99


def test_the_key_is_a_hidden_last_input_of_models_that_sample():
    nodes = "key = Neg(x) a = Bernoulli<seed = 0.0>(x) b = Bernoulli(x)"
    model = load_model(model_of(nodes, ZEROS, outputs=["key", "a", "b"]))
    variants = [model.with_outputs(["key"]), model.with_outputs(["a"]), model]
    flags = [(m.samples, m.seeded, len(m.graph.inputs), m.inputs.names) for m in variants]
    assert flags == [(False, False, 1, ["x"]), (True, True, 2, ["x"]), (True, False, 2, ["x"])]


def test_a_branch_samples(backend):
    nodes = """y = If(c) <then_branch = a () => (t) { t = RandomNormalLike(x) },
                          else_branch = b () => (e) { e = Neg(x) }>"""
    assert_standard_normal(sample(nodes, backend, ZEROS | {"c": np.array(True)})["y"])


def test_every_step_of_nested_scans_draws_its_own_numbers(backend):
    nodes = """y = Scan(x) <num_scan_inputs = 1, body = outer (rows) => (drawn) {
        drawn = Scan(rows) <num_scan_inputs = 1, body = inner (row) => (r) {
            r = RandomNormalLike(row) }> }>"""
    y = sample(nodes, backend, {"x": np.zeros((5, 6, 200), np.float32)})["y"]
    assert len(np.unique(y.reshape(30, 200), axis=0)) == 30
    assert_standard_normal(y)
