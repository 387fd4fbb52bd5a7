"""The linear models and support vector machines of `ai.onnx.ml`."""

from typing import Literal, TypeAlias

import numpy as np
import onnx_ir as ir
from pydantic import NonNegativeInt, PositiveInt

from snoek_engine.loading.foreign.registry import MICROSOFT, ML, translates
from snoek_engine.loading.foreign.scores import (
    DOUBLE,
    FLOAT,
    Floats,
    Ints,
    Strings,
    Transform,
    best_label,
    both_signs,
    check_length,
    one_of,
    rows,
    table,
    transformed,
)
from snoek_engine.loading.foreign.writing import Writer, dtype_of
from snoek_engine.operators import Array
from snoek_engine.operators.arguments import Flag

Kernel: TypeAlias = Literal["LINEAR", "POLY", "RBF", "SIGMOID"]


def _linear(w: Writer, x: ir.Value, coefficients: Array, intercepts: Floats) -> ir.Value:
    check_length("intercepts", intercepts, 0, 1, len(coefficients))
    x = rows(w, x, coefficients.shape[1])
    bias = w.constant(intercepts, x) if intercepts else None
    return w.plus(w.MatMul(x, w.constant(coefficients.T, x)), bias)


@translates(ML, "LinearRegressor")
def linear_regressor(
    w: Writer,
    x: ir.Value,
    /,
    *,
    coefficients: Floats,
    intercepts: Floats = (),
    post_transform: Transform = "NONE",
    targets: PositiveInt = 1,
) -> ir.Value:
    scores = _linear(w, x, table("coefficients", coefficients, targets), intercepts)
    return w.cast(transformed(w, scores, post_transform), FLOAT)


@translates(ML, "LinearClassifier")
def linear_classifier(
    w: Writer,
    x: ir.Value,
    /,
    *,
    coefficients: Floats,
    classlabels_ints: Ints = (),
    classlabels_strings: Strings = (),
    intercepts: Floats = (),
    multi_class: int = 0,  # says how the model was trained, not how it predicts
    post_transform: Transform = "NONE",
) -> tuple[ir.Value, ir.Value]:
    labels = one_of("classlabels_*", classlabels_ints, classlabels_strings)
    one_score = len(labels) == 2 and len(intercepts) == 1
    weights = table("coefficients", coefficients, 1 if one_score else len(labels))
    scores = _linear(w, x, weights, intercepts)
    scores = both_signs(w, scores) if one_score else scores
    return best_label(w, scores, labels), w.cast(transformed(w, scores, post_transform), FLOAT)


@translates(MICROSOFT, "CDist")
def distances(
    w: Writer,
    a: ir.Value,
    b: ir.Value,
    /,
    *,
    metric: Literal["sqeuclidean", "euclidean"] = "sqeuclidean",
) -> ir.Value:
    if a.dtype != b.dtype or a.dtype not in (FLOAT, DOUBLE):
        raise ValueError(f"the inputs need to be both FLOAT or DOUBLE, got {a.dtype} and {b.dtype}")
    squares = w.fused("Distances", [a, b], dtype_of(a))
    return w.Sqrt(squares) if metric == "euclidean" else squares


def _similarities(
    w: Writer, x: ir.Value, vectors: Array, kernel: Kernel, parameters: Floats
) -> ir.Value:
    """Not for a linear kernel, whose vectors are summed at load: large ones cancel in float32."""
    check_length("kernel_params", parameters, 0, 3)
    gamma, offset, degree = parameters or (0.0, 0.0, 0.0)
    if kernel == "RBF":
        x = rows(w, x, vectors.shape[1])
        squares = w.fused("Distances", [x, w.constant(vectors, x)], dtype_of(x))
        return w.Exp(w.Mul(squares, -gamma))
    shifted = w.Add(w.Mul(_linear(w, x, vectors, ()), gamma), offset)
    return w.Pow(shifted, degree) if kernel == "POLY" else w.Tanh(shifted)


@translates(ML, "SVMRegressor")
def svm_regressor(
    w: Writer,
    x: ir.Value,
    /,
    *,
    coefficients: Floats,
    rho: Floats,
    kernel_params: Floats = (),
    kernel_type: Kernel = "LINEAR",
    n_supports: NonNegativeInt = 0,
    one_class: Flag = 0,
    post_transform: Transform = "NONE",
    support_vectors: Floats = (),
) -> ir.Value:
    weights = table("coefficients", coefficients, 1)
    if n_supports:
        check_length("coefficients", coefficients, n_supports)
        vectors = table("support_vectors", support_vectors, n_supports)
        if kernel_type == "LINEAR":
            weights = weights @ vectors
        else:
            x = _similarities(w, x, vectors, kernel_type, kernel_params)
    score = _linear(w, x, weights, rho)
    if one_class:
        score = w.Sub(w.Mul(w.cast(w.Greater(score, 0.0), FLOAT), 2.0), 1.0)
    return w.cast(transformed(w, score, post_transform), FLOAT)


@translates(ML, "SVMClassifier")
def svm_classifier(
    w: Writer,
    x: ir.Value,
    /,
    *,
    coefficients: Floats,
    rho: Floats,
    classlabels_ints: Ints = (),
    classlabels_strings: Strings = (),
    kernel_params: Floats = (),
    kernel_type: Kernel = "LINEAR",
    post_transform: Transform = "NONE",
    prob_a: Floats = (),
    prob_b: Floats = (),
    support_vectors: Floats = (),
    vectors_per_class: Ints = (),
) -> tuple[ir.Value, ir.Value]:
    """One machine for each pair of classes votes. A positive margin is for the pair's first."""
    labels = one_of("classlabels_*", classlabels_ints, classlabels_strings)
    count = len(labels)
    if not any(vectors_per_class):
        scores = _linear(w, x, table("coefficients", coefficients, count), rho[:1])
        return best_label(w, scores, labels), w.cast(transformed(w, scores, post_transform), FLOAT)
    check_length("vectors_per_class", vectors_per_class, count)
    check_length("rho", rho, count * (count - 1) // 2)
    check_length("prob_a", prob_a, 0, len(rho))
    check_length("prob_b", prob_b, len(prob_a))
    if min(vectors_per_class) < 0:
        raise ValueError(f"attribute vectors_per_class needs sizes, got {min(vectors_per_class)}")
    vectors = table("support_vectors", support_vectors, sum(vectors_per_class))
    check_length("coefficients", coefficients, (count - 1) * len(vectors))

    # Column (i, r) is what the vectors of class i add to its machine against its r-th rival.
    ends = np.cumsum(vectors_per_class)[:-1]
    weights = np.split(table("coefficients", coefficients, count - 1).T, ends)
    first, second = np.triu_indices(count, 1)
    places = first * (count - 1) + second - 1, second * (count - 1) + first
    if kernel_type == "LINEAR":
        sums = np.vstack([a.T @ v for a, v in zip(weights, np.split(vectors, ends), strict=True)])
        margins = _linear(w, x, sums[places[0]] + sums[places[1]], rho)
    else:
        x = _similarities(w, x, vectors, kernel_type, kernel_params)
        parts = w.several("Split", count, x, list(vectors_per_class), axis=1)
        products = (w.MatMul(p, w.constant(a, x)) for p, a in zip(parts, weights, strict=True))
        halves = w.Concat(*products, axis=1)
        margins = w.Add(w.Add(*(w.Gather(halves, p, axis=1) for p in places)), w.constant(rho, x))

    wins = w.cast(w.Greater(margins, 0.0), FLOAT)
    by_class = np.argsort(np.concatenate(places)).reshape(count, count - 1)
    ballots = w.Gather(w.Concat(wins, w.Add(w.Neg(wins), 1.0), axis=1), by_class, axis=1)
    label = best_label(w, w.ReduceSum(ballots, [2], keepdims=0), labels)
    if prob_a:
        logits = w.Add(w.Mul(margins, w.constant(prob_a, margins)), w.constant(prob_b, margins))
        chances = w.Clip(w.Sigmoid(w.Neg(logits)), 1e-7, 1 - 1e-7)
        scores = w.fused("Couple", [chances], dtype_of(margins), classes=count)
    else:
        scores = both_signs(w, margins) if count == 2 else margins
    return label, w.cast(transformed(w, scores, post_transform), FLOAT)
