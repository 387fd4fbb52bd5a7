"""The matrices of Winograd's method along one axis.

A correlation of `taps` weights with `outputs + taps - 1` inputs takes only that many multiplies,
as the product of two polynomials does when both are evaluated at that many points.
"""

from functools import cache

import numpy as np

from snoek_engine.operators import Array

# For each number of points, those that come as a pair with their negative. An even number adds 0,
# and the last point is infinity. A search among eighths found that these round the least.
PAIRS: dict[int, tuple[float, ...]] = {
    1: (),
    3: (0.625,),
    4: (1,),
    5: (0.375, 1.25),
    6: (0.625, 1.5),
    7: (0.25, 0.875, 1.75),
    8: (0.5, 1, 2),
    9: (0.25, 0.625, 1.25, 2),
    10: (0.375, 0.875, 1.25, 2),
    11: (0.25, 0.625, 0.875, 1.25, 3),
    12: (0.375, 0.75, 1, 1.25, 3),
}


def _finite(points: int) -> Array:
    return np.array([*np.outer(PAIRS[points], (1, -1)).flat, 0.0][: points - 1])


def powers(points: int, count: int) -> Array:
    """[points][count]: evaluates a polynomial. Transposed, it turns products into outputs."""
    return np.vstack([_finite(points)[:, None] ** np.arange(count), np.eye(count)[-1]])


@cache
def input_transform(points: int) -> Array:
    """[points][inputs]: for each point, the polynomial whose roots are the other finite ones."""
    finite, rows = _finite(points), np.zeros((points, points))
    for point, row in enumerate(rows):
        roots = finite[np.arange(points - 1) != point]
        row[: len(roots) + 1] = np.atleast_1d(np.poly(roots))[::-1]
    return rows


def filter_transform(points: int, taps: int) -> Array:
    """[points][taps]"""
    scales = (input_transform(points) * powers(points, points)).sum(1, keepdims=True)
    scaled: Array = powers(points, taps) / scales
    return scaled


@cache
def error_growth(points: int, taps: int) -> float:
    """How many times larger the rounding error is than that of the direct sum."""
    sizes = (input_transform(points) ** 2).sum(1) * (filter_transform(points, taps) ** 2).sum(1)
    return float(np.sqrt((sizes @ powers(points, points - taps + 1) ** 2).max() / taps))
