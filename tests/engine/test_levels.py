"""Quantised graphs run on kernels, and give what their integer definitions give."""

import numpy as np
import pytest

from tests.engine.graphs import assert_close, check_native, model_of, normal, watching, worker_of

rng = np.random.default_rng(0)
X, IMAGES = normal(rng, 3, 5, 37), normal(rng, 2, 4, 9, 9)
# Scales are powers of two, so that all the arithmetic is exact and ties are common.
CONSTANTS = {
    "s": 2.0**-5,
    "t": 2.0**-2,
    "z": np.uint8(117),
    "signed": np.int8(-5),
    "w": np.int8(rng.integers(-128, 128, (37, 6))),
    "f": np.int8(rng.integers(-128, 128, (6, 2, 3, 3))),
    "ws": np.float32(2.0 ** rng.integers(-9, -6, 6)),
    "wz": np.int8(rng.integers(-3, 3, 6)),
    "b": np.int32(rng.integers(-999, 999, 6)),
}
DYNAMIC = "q, scale, zero = DynamicQuantizeLinear (x) i = MatMulInteger (q, w, zero, wz)"
SCALED = "c = Cast <to = 1> (i) both = Mul (scale, ws) y = Mul (c, both)"
EDGES = np.float32([*np.arange(-300, 300) / 64, np.inf, -np.inf, np.nan, 1e30])
NATIVE = {
    "unsigned": ("q = QuantizeLinear (x, s, z) y = DequantizeLinear (q, s, z)", EDGES),
    "signed": ("q = QuantizeLinear (x, s, signed) y = DequantizeLinear (q, t, signed)", EDGES),
    "no zero point": ("q = QuantizeLinear (x, s) y = DequantizeLinear (q, s)", X),
    "dynamic": (f"{DYNAMIC} {SCALED}", X),
    "dynamic, all positive": (f"{DYNAMIC} {SCALED}", abs(X) + 1),
    "dynamic, all zero": (f"{DYNAMIC} {SCALED}", X * 0),
    "product": (
        """q = QuantizeLinear (x, s, z) p = QLinearMatMul (q, s, z, w, ws, wz, t, z)
        y = DequantizeLinear (p, t, z)""",
        X,
    ),
    "dequantised weights": (
        """q = QuantizeLinear (x, s, z) d = DequantizeLinear (q, s, z)
        m = DequantizeLinear (w, ws, wz) y = MatMul (d, m)""",
        X,
    ),
    "convolution": (
        """q = QuantizeLinear (x, s, z)
        c = QLinearConv <group = 2, pads = [1, 0, 1, 2]> (q, s, z, f, ws, wz, t, z, b)
        p = MaxPool <kernel_shape = [2, 2], pads = [1, 1, 0, 0]> (c) r = Flatten (p)
        y = DequantizeLinear (r, t, z)""",
        IMAGES,
    ),
}
MIXED = {
    "integers that are outputs too": (f"{DYNAMIC} {SCALED}", ["y", "q", "scale", "zero", "i"]),
    "two casts of one product": (f"{DYNAMIC} {SCALED} d = Cast <to = 1> (i)", ["c", "d", "y"]),
    "another zero point": ("q = QuantizeLinear (x, s) y = DequantizeLinear (q, s, z)", ["y", "q"]),
    "both operands vary": (
        """q, scale, zero = DynamicQuantizeLinear (x) r = Transpose <perm = [0, 2, 1]> (q)
        i = MatMulInteger (q, r, zero, z) y = Cast <to = 1> (i)""",
        ["y"],
    ),
}


@pytest.mark.parametrize(("nodes", "x"), NATIVE.values(), ids=NATIVE)
def test_runs_wholly_in_kernels(nodes, x):
    assert "Recode" in check_native(nodes, {"x": x}, CONSTANTS, against="reference", tolerance=0)


@pytest.mark.parametrize(("nodes", "outputs"), MIXED.values(), ids=MIXED)
def test_integers_are_there_for_whoever_reads_them(nodes, outputs):
    model = model_of(nodes, {"x": X}, CONSTANTS, outputs)
    with watching() as seen:
        got = worker_of(model).execute_and_wait({"x": X})
    assert "Recode" in seen.kernels
    assert_close(got, worker_of(model, "reference").execute_and_wait({"x": X}), 0)


@pytest.mark.parametrize("x", [X[:0], np.where(X > 2, np.nan, X), np.where(X > 2, np.inf, X)])
def test_dynamic_ranges_that_are_empty_or_not_finite(x):
    model = model_of(f"{DYNAMIC} {SCALED}", {"x": x}, CONSTANTS)
    got, expected = (worker_of(model, b).execute_and_wait({"x": x}) for b in ("cpu", "reference"))
    assert_close(got, expected, 0)


def test_a_bias_at_the_end_of_int32_does_not_wrap(backend):
    nodes = """q = QuantizeLinear (x, s, z)
        c = QLinearConv <group = 2> (q, s, z, f, ws, wz, t, z, b)
        y = DequantizeLinear (c, t, z)"""
    model = model_of(nodes, {"x": IMAGES}, CONSTANTS | {"b": np.full(6, -(2**31), np.int32)})
    assert (worker_of(model, backend).execute_and_wait({"x": IMAGES})["y"] == -117 / 4).all()
