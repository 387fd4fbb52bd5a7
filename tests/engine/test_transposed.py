"""The kernel for transposed convolutions."""

import numpy as np
import pytest

from snoek_engine import InvalidInput
from tests.engine.graphs import (
    assert_close,
    check_native,
    model_of,
    normal,
    oracle,
    watching,
    worker_of,
)

# The input's shape, the weights' without its first axis, and the attributes.
CASES = {
    "a vocoder's": ((2, 9, 13), (5, 16), "strides = [8], pads = [4, 4]"),
    "phases of unequal length": ((1, 3, 7), (17, 5), "strides = [3], pads = [0, 2]"),
    "one position": ((3, 4, 1), (2, 3), "strides = [2]"),
    "no stride": ((1, 4, 5, 6), (3, 3, 2), "pads = [1, 0, 0, 1]"),
    "doubling": ((2, 5, 4, 7), (33, 4, 4), "strides = [2, 2], pads = [1, 1, 1, 1]"),
    "past the last input": ((2, 3, 3, 5), (4, 3, 5), "strides = [2, 3], output_padding = [1, 2]"),
    "cropped by more than a stride": (
        (1, 2, 6, 6),
        (3, 2, 2),
        "strides = [2, 2], pads = [3, 0, 5, 4]",
    ),
}
DECLINED = "group = 2", "dilations = [2]", "strides = [4]", 'auto_pad = "SAME_UPPER"'


@pytest.mark.parametrize(("shape", "filters", "attributes"), CASES.values(), ids=CASES)
def test_matches_onnx_runtime(shape, filters, attributes):
    rng = np.random.default_rng(0)
    weights = {"w": normal(rng, shape[1], *filters), "b": normal(rng, filters[0])}
    check_native(f"y = ConvTranspose <{attributes}> (x, w, b)", {"x": normal(rng, *shape)}, weights)


def test_an_infinity_reaches_only_its_own_outputs():
    x, w = np.float32([[[1, np.inf, 1, 1]]]), np.ones((1, 1, 3), np.float32)
    check_native("y = ConvTranspose <strides = [2]> (x, w)", {"x": x}, {"w": w})


@pytest.mark.parametrize("attributes", DECLINED)
def test_other_forms_run_by_their_definition(attributes):
    rng = np.random.default_rng(0)
    inputs, weights = {"x": normal(rng, 1, 4, 5)}, {"w": normal(rng, 4, 2, 3)}
    model = model_of(f"y = ConvTranspose <{attributes}> (x, w)", inputs, weights)
    with watching() as seen:
        assert_close(worker_of(model).execute_and_wait(inputs), oracle(model, inputs))
    assert seen.host == ["ConvTranspose"]


@pytest.mark.parametrize("shape", [(1, 3, 9), (1, 4, 1)])
def test_a_wrong_shape_fails_the_request(shape):
    inputs, weights = {"x": np.ones(shape, np.float32)}, {"w": np.ones((4, 2, 3), np.float32)}
    model = model_of("y = ConvTranspose <pads = [2, 2]> (x, w)", inputs, weights)
    with pytest.raises(InvalidInput, match="ConvTranspose"):
        worker_of(model).execute_and_wait(inputs)
