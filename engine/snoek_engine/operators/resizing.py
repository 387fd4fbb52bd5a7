"""Resize, one axis at a time. Positions and weights are small, so the host computes them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal, TypeAlias

import numpy as np

from snoek_engine.operators.arguments import Flag, along, checked_axes, extremes, integers, like
from snoek_engine.operators.registry import Array, namespace, operator

Transformation: TypeAlias = Literal[
    "half_pixel",
    "half_pixel_symmetric",
    "pytorch_half_pixel",
    "tf_half_pixel_for_nn",
    "align_corners",
    "asymmetric",
    "tf_crop_and_resize",
]
Rounding: TypeAlias = Literal["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"]

MANY_TAPS = 4  # more come only from antialiasing, which makes any number of them
HALF = 0.5 + 1e-6  # a tie stays one although float32 scales miss it, as in ONNX Runtime


@dataclass(frozen=True)
class Stretch:
    """How one axis changes."""

    size: int
    length: int
    exact: float  # the length before rounding
    start: float = 0
    end: float = 1
    scale: float | None = field(default=None, compare=False)  # unless sizes were given

    def _back(self, places: Array) -> Array:
        """In float32, as scales are: 3 / 0.6 is then 5, and does not round down to pixel 4."""
        if self.scale is None:
            return places * self.size / self.exact
        return (places / self.scale).astype(np.float32).astype(float)

    def sources(self, transformation: Transformation) -> Array:
        """For each output position, the position in the input that it shows."""
        index, last = np.arange(self.length), self.size - 1
        centres = self._back(index + 0.5)
        match transformation:
            case "asymmetric":
                return self._back(index)
            case "align_corners":
                return index * last / max(self.length - 1, 1)
            case "tf_crop_and_resize":
                share = index / (self.length - 1) if self.length > 1 else index + 0.5
                return (self.start + share * (self.end - self.start)) * last
            case "tf_half_pixel_for_nn":
                return centres
            case "half_pixel_symmetric":
                return centres - 0.5 + self.size / 2 * (1 - self.length / self.exact)
            case "pytorch_half_pixel" if self.length == 1:
                return np.zeros(1)
            case _:
                return centres - 0.5


def scaled(size: int, scale: float) -> float:
    """In float32, as scales are: 0.7 of 10 is then 7, not a little less."""
    if not 0 < scale < math.inf:
        raise ValueError(f"scales must be positive, got {scale}")
    if size * scale >= 2**63:
        raise ValueError(f"a scale of {scale:g} makes an axis of {size} too long")
    return float(np.float32(size) * np.float32(scale))


@operator("Resize", since=11)
def resize(
    x: Array,
    roi: Array | None = None,
    scales: Array | None = None,
    sizes: Array | None = None,
    /,
    *,
    antialias: Flag = 0,
    axes: Sequence[int] | None = None,
    coordinate_transformation_mode: Transformation = "half_pixel",
    cubic_coeff_a: float = -0.75,
    exclude_outside: Flag = 0,
    extrapolation_value: float = 0.0,
    keep_aspect_ratio_policy: Literal["stretch", "not_larger", "not_smaller"] = "stretch",
    mode: Literal["nearest", "linear", "cubic"] = "nearest",
    nearest_mode: Rounding = "round_prefer_floor",
) -> Array:
    xp, chosen = namespace(x), checked_axes(axes or range(x.ndim), x.ndim)
    crops = coordinate_transformation_mode == "tf_crop_and_resize"
    old = [x.shape[axis] for axis in chosen]
    stretches = stretches_of(old, roi if crops else None, scales, sizes, keep_aspect_ratio_policy)
    y, outside = x, []
    for axis, stretch in zip(chosen, stretches, strict=True):
        if stretch == Stretch(stretch.size, stretch.size, stretch.size):
            continue
        if not stretch.length:
            y = y[*(slice(None),) * axis, :0]
            continue
        if not stretch.size:
            raise ValueError(f"axis {axis} is empty, so it cannot be resized to {stretch.length}")
        sources = stretch.sources(coordinate_transformation_mode)
        if mode == "nearest":
            y = y.take(
                xp.asarray(nearest_taps(sources, nearest_mode).clip(0, stretch.size - 1)), axis
            )
        else:
            spread = max(1, stretch.size / stretch.exact) if antialias else 1
            taps, weights = filter_taps(sources, spread, cubic_coeff_a if mode == "cubic" else None)
            if exclude_outside:
                weights = weights * ((taps >= 0) & (taps < stretch.size))
            y = _blend(y, axis, taps.clip(0, stretch.size - 1), weights / weights.sum(0))
        if crops:
            outside.append(along((sources < 0) | (sources > stretch.size - 1), axis, x.ndim))
    for mask in outside:
        y = xp.where(xp.asarray(mask), extrapolation_value, y)
    if x.dtype.kind in "iu" and y.dtype.kind == "f":
        y = xp.clip(xp.rint(y), *extremes(x.dtype))
    return like(y, x)


@operator("Upsample")
@operator("Resize", since=10)
def upsample(
    x: Array, /, scales: Array | Sequence[float], *, mode: Literal["nearest", "linear"] = "nearest"
) -> Array:
    factors = scales if isinstance(scales, Sequence) else scales.ravel().tolist()
    if len(factors) != x.ndim:
        raise ValueError(f"scales needs {x.ndim} values, got {list(factors)}")
    for axis, factor in enumerate(factors):
        x = resize(
            x,
            None,
            np.array([factor]),
            axes=[axis],
            coordinate_transformation_mode="asymmetric",
            mode=mode,
            nearest_mode="ceil" if factor < 1 else "floor",
        )
    return x


def stretches_of(
    old: list[int], roi: Array | None, scales: Array | None, sizes: Array | None, policy: str
) -> list[Stretch]:
    factors = [] if scales is None else scales.ravel().tolist()
    lengths = [] if sizes is None else integers(sizes)
    if sorted([len(factors), len(lengths)]) != [0, len(old)] or min(lengths, default=0) < 0:
        raise ValueError(
            f"either scales or sizes needs {len(old)} positive values, got {factors} and {lengths}"
        )
    bounds = ([] if roi is None else roi.ravel().tolist()) or [0] * len(old) + [1] * len(old)
    if len(bounds) != 2 * len(old):
        raise ValueError(f"roi needs {2 * len(old)} values, got {bounds}")
    exact: Sequence[float] = lengths
    if factors:
        exact = list(map(scaled, old, factors))
        lengths = list(map(math.floor, exact))
    elif policy != "stretch":
        ratios = [length / size for length, size in zip(lengths, old, strict=True)]
        exact = [size * (min if policy == "not_larger" else max)(ratios) for size in old]
        lengths = [math.floor(length + 0.5) for length in exact]
    given = factors or [None] * len(old)
    return list(map(Stretch, old, lengths, exact, bounds, bounds[len(old) :], given))


def nearest_taps(sources: Array, rounding: Rounding) -> Array:
    shift = {"round_prefer_floor": -HALF, "round_prefer_ceil": HALF}.get(rounding, 0)
    to_integer = np.ceil if rounding in ("ceil", "round_prefer_floor") else np.floor
    return to_integer(sources + shift).astype(np.intp)


def filter_taps(sources: Array, spread: float, cubic: float | None) -> tuple[Array, Array]:
    """The positions around each source, one row per tap, and their weights."""
    radius = math.ceil(spread * (1 if cubic is None else 2))
    taps = np.floor(sources).astype(np.intp) + np.arange(1 - radius, radius + 1)[:, None]
    d = abs(taps - sources) / spread
    return taps, np.maximum(1 - d, 0) if cubic is None else cubic_weights(d, cubic)


def cubic_weights(distance: Array, a: float) -> Array:
    """Keys' kernel, which is zero from a distance of 2."""
    d = namespace(distance).minimum(distance, 2)
    near, far = ((a + 2) * d - (a + 3)) * d * d + 1, a * (((d - 5) * d + 8) * d - 4)
    return namespace(d).where(d <= 1, near, far)


def _blend(x: Array, axis: int, taps: Array, weights: Array) -> Array:
    xp, dtype = namespace(x), np.result_type(x.dtype, np.float32)
    if len(taps) > MANY_TAPS:
        factors = xp.asarray(weights, dtype).reshape(*taps.shape, *[1] * (x.ndim - 1 - axis))
        return (x.take(xp.asarray(taps), axis) * factors).sum(axis)
    rows = zip(xp.asarray(taps), xp.asarray(weights, dtype), strict=True)
    first, *rest = (x.take(tap, axis) * along(weight, axis, x.ndim) for tap, weight in rows)
    return sum(rest, first)
