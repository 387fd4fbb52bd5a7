"""What the heads of small models need: short softmaxes, and images that are flattened."""

import numpy as np
import pytest

from tests.engine.graphs import check_native, ints, model_of, normal, worker_of


@pytest.mark.parametrize("seed", range(8))
def test_softmax_of_short_rows(seed):
    rng = np.random.default_rng(seed)
    x = normal(rng, rng.choice([16, 17, 23, 6000]), rng.integers(1, 32), scale=rng.choice([1, 50]))
    x[1, 0], x[2, -1], x[3, 0], x[4] = -np.inf, np.nan, np.inf, -np.inf
    assert check_native("y = Softmax(x)", {"x": x}, against="reference") == ["ShortSoftmax"]


def test_sigmoid_keeps_its_digits_and_reaches_its_limits():
    x = np.float32([*np.linspace(-87, 30, 5000), -np.inf, -1e30, -104, 1e30, np.inf, np.nan])
    y = worker_of(model_of("y = Sigmoid(x)", {"x": x})).execute_and_wait(x)["y"]
    np.testing.assert_allclose(y[:5000], 1 / (1 + np.exp(-np.float64(x[:5000]))), 5e-7)
    np.testing.assert_array_equal(y[5000:], [0, 0, 0, 1, 1, np.nan])


@pytest.mark.parametrize("flatten", ["Flatten(p)", "Reshape(p, rows)"])
@pytest.mark.parametrize("image", [(5, 7), (9,)])
def test_a_dense_layer_reads_convolved_images_where_they_lie(flatten, image):
    rng = np.random.default_rng(0)
    depth = 6 * int(np.prod(image))
    constants = {"k": normal(rng, 6, 3, *[1] * len(image)), "w": normal(rng, depth, 4)}
    constants |= {"rows": ints(-1, depth), "b": normal(rng, 4)}
    nodes = f"c = Conv(x, k) p = Tanh(c) f = {flatten} g = Gemm(f, w, b) y = Relu(g)"
    kernels = check_native(nodes, {"x": normal(rng, 2, 3, *image)}, constants, static=True)
    assert kernels[-2:] == ["Product", "Product"]
