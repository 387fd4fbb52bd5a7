"""The kernel for Resize, on either layout."""

from itertools import product

import numpy as np
import pytest

from snoek_engine import InvalidInput
from tests.engine.graphs import check_native, ints, model_of, normal, worker_of

X = normal(np.random.default_rng(0), 2, 11, 5, 7)
MODES = "nearest", "linear", "cubic"
TRANSFORMATIONS = "half_pixel", "align_corners", "asymmetric"


@pytest.mark.parametrize(("mode", "transformation"), list(product(MODES, TRANSFORMATIONS)))
@pytest.mark.parametrize("channels_last", [False, True])
def test_matches_onnx_runtime(mode, transformation, channels_last):
    x = np.ascontiguousarray(X.transpose(0, 2, 3, 1)) if channels_last else X
    nodes = f"""t = Transpose <perm = {[0, 3, 1, 2] if channels_last else [0, 1, 2, 3]}> (x)
        y = Resize <mode = "{mode}",
            coordinate_transformation_mode = "{transformation}"> (t, , , s)"""
    assert check_native(nodes, {"x": x}, {"s": ints(2, 11, 12, 4)}).count("Blend") == 2


def test_scales_can_come_with_the_request():
    check_native("y = Resize (x, , s)", {"x": X, "s": np.float32([1, 1, 2, 3])})


@pytest.mark.parametrize("scales", [[1, 1, -1, 1], [1, 2], [1, 1, 1e4, 1e5], [1, 1, 1, 1e30]])
def test_impossible_scales_fail_the_request(scales):
    inputs = {"x": X, "s": np.float32(scales)}
    with pytest.raises(InvalidInput):
        worker_of(model_of("y = Resize (x, , s)", inputs)).execute_and_wait(inputs)
