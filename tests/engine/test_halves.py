"""16-bit graphs run on the float32 kernels, and keep their own types at the edges."""

import ml_dtypes
import numpy as np
import pytest

from tests.engine.graphs import model_of, normal, watching, worker_of

NODES = """p = MatMul (x, w) s = Add (p, b) r = Relu (s) t = Transpose (r)
    u = Tan (t) y = Softmax (t) n = Shape (t) z = Mul (u, y)"""


@pytest.mark.parametrize(("dtype", "step"), [(np.float16, 2**-10), (ml_dtypes.bfloat16, 2**-7)])
@pytest.mark.parametrize("outputs", ["y", "zn", "srty"])
def test_results_are_float32_rounded_at_the_edges(dtype, step, outputs):
    rng = np.random.default_rng(0)
    x, w, b = (normal(rng, *shape, scale=0.2).astype(dtype) for shape in ([5, 9], [9, 7], [7]))

    def run(kind, backend):
        inputs, weights = {"x": x.astype(kind)}, {"w": w.astype(kind), "b": b.astype(kind)}
        model = model_of(NODES, inputs, weights, outputs, opset=22)
        return worker_of(model, backend).execute_and_wait(inputs)

    with watching() as seen:
        got = run(dtype, "cpu")
    assert set(seen.host) <= {"Cast", "Tan"}
    for name, exact in run(np.float32, "reference").items():
        assert got[name].dtype == (dtype if exact.dtype.kind == "f" else exact.dtype)
        np.testing.assert_allclose(got[name].astype(float), exact, 2 * step, 1e-6)
