"""What the `ai.onnx.ml` predictors share: rows of features in, and scores and labels out."""

import math
from collections.abc import Sequence
from typing import Any, Literal, TypeAlias

import numpy as np
import onnx_ir as ir

from snoek_engine.loading.foreign.writing import Writer, dtype_of, fixed_size, rank_of
from snoek_engine.operators import Array

Ints: TypeAlias = Sequence[int]
Floats: TypeAlias = Sequence[float]
Strings: TypeAlias = Sequence[str]
Tensor: TypeAlias = np.ndarray[Any, Any]
Transform: TypeAlias = Literal["NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO", "PROBIT"]

FLOAT, DOUBLE, INT64 = ir.DataType.FLOAT, ir.DataType.DOUBLE, ir.DataType.INT64


def real(w: Writer, x: ir.Value) -> ir.Value:
    """Numbers as float32, unless they are float64."""
    if dtype_of(x) == ir.DataType.STRING:
        raise ValueError("input X needs numbers, got STRING")
    return x if x.dtype == DOUBLE else w.cast(x, FLOAT)


def matrix(w: Writer, x: ir.Value) -> ir.Value:
    """A vector counts as one row."""
    return x if x.shape is not None and len(x.shape) > 1 else w.Expand(x, [1, 1])


def rows(w: Writer, x: ir.Value, features: int | None = None) -> ir.Value:
    if x.shape is not None:
        rank_of(x, "X", 1, 2)
    if features is not None and fixed_size(x, -1) not in (None, features):
        raise ValueError(f"input X needs {features} features, got {fixed_size(x, -1)}")
    return matrix(w, real(w, x))


def table(name: str, values: Floats, count: int) -> Array:
    """A flat attribute as `count` equal rows."""
    if not count or not values or len(values) % count:
        raise ValueError(f"attribute {name} needs {count} equal rows, got {len(values)} values")
    return np.reshape(values, (count, -1))


def check_length(name: str, values: Sequence[Any] | Array, *allowed: int) -> None:
    if len(values) not in allowed:
        counts = " or ".join(map(str, dict.fromkeys(allowed)))
        raise ValueError(f"attribute {name} needs {counts} values, got {len(values)}")


def one_of(name: str, *choices: Sequence[Any] | Array | None) -> Array:
    """The one that is given, among attributes that hold the same thing in different types."""
    given = [choice for choice in choices if choice is not None and len(choice)]
    if len(given) != 1:
        raise ValueError(f"exactly one of the attributes {name} is needed, got {len(given)}")
    if isinstance(given[0], np.ndarray):
        return given[0].ravel()
    return np.array(given[0], {str: object, int: np.int64, float: np.float32}[type(given[0][0])])


def best_label(w: Writer, scores: ir.Value, labels: Array) -> ir.Value:
    return w.Gather(labels, w.ArgMax(scores, axis=1, keepdims=0))


def both_signs(w: Writer, score: ir.Value) -> ir.Value:
    """Two classes' scores, from the second's."""
    return w.Mul(score, w.constant([-1, 1], score))


def transformed(w: Writer, scores: ir.Value, transform: Transform) -> ir.Value:
    match transform:
        case "LOGISTIC":
            return w.Sigmoid(scores)
        case "SOFTMAX":
            return w.Softmax(scores, axis=1)
        case "SOFTMAX_ZERO":
            counts = w.Greater(w.Abs(scores), 1e-7)
            return w.Softmax(w.Where(counts, scores, w.constant(-np.inf, scores)), axis=1)
        case "PROBIT":
            return _probit(w, scores)
    return scores


def _probit(w: Writer, p: ir.Value) -> ir.Value:
    """By Winitzki's approximation of erf's inverse, which is how ONNX's reference defines it."""
    a, x = 0.147, w.Sub(w.Mul(p, 2.0), 1.0)
    log = w.Log(w.Mul(w.Add(x, 1.0), w.Add(w.Neg(x), 1.0)))
    middle = w.Add(w.Mul(log, 0.5), 2 / (math.pi * a))
    root = w.Sqrt(w.Sub(w.Mul(middle, middle), w.Div(log, a)))
    return w.Mul(w.Sign(x), w.Sqrt(w.Mul(w.Relu(w.Sub(root, middle)), 2.0)))
