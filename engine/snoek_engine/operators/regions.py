"""What detectors do with boxes. The work depends on each box, so the host does it."""

import math
from collections.abc import Sequence
from functools import reduce
from operator import iadd
from typing import Any, Literal

import numpy as np
import onnx_ir as ir
from pydantic import NonNegativeInt, PositiveInt

from snoek_engine.operators.arguments import Flag, check_shape, like, scalar, widened
from snoek_engine.operators.indexing import check_indices
from snoek_engine.operators.registry import Array, dims, operator
from snoek_engine.operators.sequences import Rows
from snoek_engine.operators.warping import Pixels, Taps, taps_around

BLOCK = 128  # boxes that are compared with each other at once


@operator("NonMaxSuppression", host=True, shapes=lambda _: [[None, 3]])
def non_max_suppression(
    boxes: Array,
    scores: Array,
    max_output_boxes_per_class: Array | None = None,
    iou_threshold: Array | None = None,
    score_threshold: Array | None = None,
    /,
    *,
    center_point_box: Flag = 0,
) -> Array:
    if scores.ndim != 3:
        raise ValueError(f"the scores need 3 axes, got shape {list(scores.shape)}")
    check_shape("boxes", boxes, (len(scores), scores.shape[2], 4))
    most = (
        0 if max_output_boxes_per_class is None else scalar(max_output_boxes_per_class, "a limit")
    )
    overlap = 0 if iou_threshold is None else scalar(iou_threshold, "iou_threshold")
    if not 0 <= overlap <= 1:
        raise ValueError(f"iou_threshold must be from 0 to 1, got {overlap}")
    passes = np.ones(scores.shape, bool)
    if score_threshold is not None:
        passes = scores > scalar(score_threshold, "score_threshold")
    a, b = boxes[..., :2], boxes[..., 2:]
    ends = [a - b / 2, a + b / 2] if center_point_box else [np.minimum(a, b), np.maximum(a, b)]
    corners = np.concatenate(ends, -1).swapaxes(1, 2).copy()
    selected = Rows(1)
    selected.append([np.zeros((0, 3), np.int64)])
    for image, kind in np.argwhere(passes.any(2) & (most > 0)):
        candidates = np.flatnonzero(passes[image, kind])
        ranked = candidates[np.argsort(-scores[image, kind, candidates], kind="stable")]
        kept = _survivors(corners[image], ranked, overlap, most)
        selected.append([np.stack(np.broadcast_arrays(image, kind, kept), 1)])
    return np.concatenate(selected.columns[0])


def _survivors(corners: Array, ranked: Array, overlap: float, most: int) -> Array:
    """The first boxes that no earlier survivor overlaps."""
    kept = ranked[:0]
    for start in range(0, len(ranked), BLOCK):
        block = ranked[start : start + BLOCK]
        if len(kept):
            block = block[~_overlapping(corners, kept, block, overlap).any(0)]
        suppresses = np.triu(_overlapping(corners, block, block, overlap), 1)
        alive: Any = np.ones(len(block), bool)
        # Each round settles at least the next box, and in practice a few rounds settle all.
        while not np.array_equal(alive, unopposed := ~suppresses[alive].any(0)):
            alive = unopposed
        if len(kept := np.concatenate([kept, block[alive]])) >= most:
            break
    return kept[:most]


def _overlapping(corners: Array, first: Array, second: Array, overlap: float) -> Array:
    a, b = corners.take(first, 1)[:, :, None], corners.take(second, 1)[:, None]
    sides = np.maximum(np.minimum(a[2:], b[2:]) - np.maximum(a[:2], b[:2]), 0)
    shared = sides[0] * sides[1]
    areas = (a[2] - a[0]) * (a[3] - a[1]) + (b[2] - b[0]) * (b[3] - b[1])
    return shared / (areas - shared) > overlap


def _pooled_shape(node: ir.Node) -> list[list[Any]]:
    sizes = [node.attributes.get_int(name, 1) for name in ("output_height", "output_width")]
    return [[dims(node, 1)[0], dims(node)[1], *node.attributes.get_ints("pooled_shape", sizes)]]


@operator("RoiAlign", since=16, host=True, shapes=_pooled_shape)
def roi_align(
    x: Array,
    rois: Array,
    batch_indices: Array,
    /,
    *,
    coordinate_transformation_mode: Literal["half_pixel", "output_half_pixel"] = "half_pixel",
    mode: Literal["avg", "max"] = "avg",
    output_height: PositiveInt = 1,
    output_width: PositiveInt = 1,
    sampling_ratio: NonNegativeInt = 0,
    spatial_scale: float = 1.0,
) -> Array:
    check_shape("rois", rois, (batch_indices.size, 4))
    _check_regions(x, rois, batch_indices)
    centred, pixels = coordinate_transformation_mode == "half_pixel", Pixels(widened(x))
    y = np.zeros((len(rois), output_height, output_width, x.shape[1]), widened(rois).dtype)
    boxes = widened(rois) * spatial_scale - 0.5 * centred
    for pooled, image, (left, top, right, bottom) in zip(y, batch_indices.flat, boxes, strict=True):
        height, width = (n if centred else max(n, 1) for n in (bottom - top, right - left))
        rows = _bin_taps(top, height, output_height, sampling_ratio, x.shape[2])
        columns = _bin_taps(left, width, output_width, sampling_ratio, x.shape[3])
        rows = [(place[:, None, :, None], w[:, None, :, None]) for place, w in rows]
        columns = [(place[:, None], w[:, None]) for place, w in columns]
        # The standard takes the maximum of the weighted corners, not of their sum.
        samples = reduce(
            iadd if mode == "avg" else np.maximum, pixels.terms(image, [rows, columns])
        )
        if samples.size:
            pooled[...] = samples.mean((0, 1)) if mode == "avg" else samples.max((0, 1))
    return like(y.transpose(0, 3, 1, 2), x)


@operator("RoiAlign", host=True, shapes=_pooled_shape)
def roi_align_10(
    x: Array,
    rois: Array,
    batch_indices: Array,
    /,
    *,
    mode: Literal["avg", "max"] = "avg",
    output_height: PositiveInt = 1,
    output_width: PositiveInt = 1,
    sampling_ratio: NonNegativeInt = 0,
    spatial_scale: float = 1.0,
) -> Array:
    return roi_align(
        *(x, rois, batch_indices),
        coordinate_transformation_mode="output_half_pixel",
        mode=mode,
        output_height=output_height,
        output_width=output_width,
        sampling_ratio=sampling_ratio,
        spatial_scale=spatial_scale,
    )


def _bin_taps(start: Any, length: Any, bins: int, samples: int, size: int) -> Taps:
    """For each sample of each bin on one axis. A sample far outside the image reads zero."""
    step = length / bins
    count = samples or max(math.ceil(step), 0)
    within = (np.arange(count, dtype=start.dtype)[:, None] + 0.5) * step / max(count, 1)
    position = start + np.arange(bins, dtype=start.dtype) * step + within
    outside = (position < -1) | (position > size)
    return taps_around(np.where(outside, -2, position.clip(0, size - 1)))


@operator("MaxRoiPool", host=True, shapes=_pooled_shape)
def max_roi_pool(
    x: Array, rois: Array, /, *, pooled_shape: Sequence[PositiveInt], spatial_scale: float = 1.0
) -> Array:
    check_shape("rois", rois, (len(rois), 5))
    _check_regions(x, rois, rois[:, 0].astype(np.int64))
    height, width = pooled_shape
    pixels = np.ascontiguousarray(np.moveaxis(widened(x), 1, -1))
    y = np.empty((len(rois), height, width, x.shape[1]), pixels.dtype)
    scaled = widened(rois[:, 1:]) * spatial_scale
    boxes = np.trunc(scaled + np.copysign(0.5, scaled))  # halves round away from zero
    for pooled, image, (left, top, right, bottom) in zip(y, rois[:, 0], boxes, strict=True):
        first = max(int(left), 0)
        rows = _bin_maxima(
            pixels[int(image), :, first : max(int(right), first) + 2], top, bottom, height
        )
        pooled[...] = _bin_maxima(rows.swapaxes(0, 1), left - first, right - first, width).swapaxes(
            0, 1
        )
    return like(y.transpose(0, 3, 1, 2), x)


def _bin_maxima(x: Array, first: Any, last: Any, bins: int) -> Array:
    """Along the first axis. Neighbouring bins may share a position, and an empty one gives zero."""
    edges = np.arange(bins + 1, dtype=first.dtype) * (max(last - first + 1, 1) / bins)
    starts, stops = (
        (rounded + first).clip(0, len(x)).astype(int)
        for rounded in (np.floor(edges), np.ceil(edges))
    )
    y = np.zeros((bins, *x.shape[1:]), x.dtype)
    for index in np.flatnonzero(starts[:-1] < stops[1:]):
        y[index] = x[starts[index] : stops[index + 1]].max(0)
    return y


def _check_regions(x: Array, rois: Array, images: Array) -> None:
    if x.ndim != 4:
        raise ValueError(f"the input needs 4 axes, got shape {list(x.shape)}")
    if not np.isfinite(rois).all():
        raise ValueError("the regions must be finite")
    check_indices(images, len(x), negative=False)
