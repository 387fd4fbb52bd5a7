"""Reading images between their pixels, at positions that are data."""

import math
from collections.abc import Iterator, Sequence
from functools import reduce
from itertools import product
from operator import iadd, mul
from typing import Any, Literal, TypeAlias

import numpy as np
import onnx_ir as ir
from pydantic import PositiveInt

from snoek_engine.operators.arguments import (
    Flag,
    along,
    check_shape,
    integers,
    is_float,
    like,
    widened,
)
from snoek_engine.operators.convolution import add_bias, check_weights
from snoek_engine.operators.registry import Array, dims, namespace, operand, operator
from snoek_engine.operators.resizing import cubic_weights
from snoek_engine.operators.windows import Pads, Steps, window

Padding: TypeAlias = Literal["zeros", "border", "reflection"]
Taps: TypeAlias = list[tuple[Array, Any]]  # on one axis: whole positions, and their weights


class Pixels:
    """A batch of images as rows of channels, inside a border of zeros."""

    def __init__(self, x: Array) -> None:
        xp, self._sizes = namespace(x), x.shape[2:]
        framed = xp.zeros((len(x), *(size + 2 for size in self._sizes), x.shape[1]), x.dtype)
        framed[:, *[slice(1, -1)] * len(self._sizes)] = xp.moveaxis(x, 1, -1)
        self._rows = framed.reshape(math.prod(framed.shape[:-1]), x.shape[1])

    def terms(self, image: Array | int, taps: Sequence[Taps]) -> Iterator[Array]:
        """The weighted pixels, channels last, for each way to choose one tap on every axis."""
        framed = [
            [(place.clip(-1, size).astype(np.int64).clip(-1, size) + 1, w) for place, w in axis]
            for axis, size in zip(taps, self._sizes, strict=True)
        ]  # NaN passes the first clip, and infinity needs it
        for corner in product(*framed):
            row: Any = image
            for (place, _), size in zip(corner, self._sizes, strict=True):
                row = row * (size + 2) + place
            term = self._rows.take(row, 0)
            term *= like(reduce(mul, (weight for _, weight in corner)), term)[..., None]
            yield term


def taps_around(position: Array, mode: str = "linear") -> Taps:
    xp = namespace(position)
    position = position.clip(-(2**30), 2**30)
    if mode == "nearest":
        return [(xp.rint(position), xp.ones_like(position))]
    low = xp.floor(position)
    share = position - low
    if mode == "linear":
        return [(low, 1 - share), (low + 1, share)]
    return [(low + k, cubic_weights(abs(share - k), -0.75)) for k in range(-1, 3)]


def _numbers_only(node: ir.Node) -> list[ir.DataType | None]:
    if (dtype := operand(node).dtype) in (ir.DataType.STRING, ir.DataType.BOOL):
        raise ValueError(f"data type {dtype} is not supported")
    return [dtype]


def _sampled_shape(node: ir.Node) -> list[list[Any]]:
    return [[*dims(node)[:2], *dims(node, 1)[1:-1]]]


@operator("GridSample", since=20, types=_numbers_only, shapes=_sampled_shape)
def grid_sample(
    x: Array,
    grid: Array,
    /,
    *,
    align_corners: Flag = 0,
    mode: Literal["linear", "nearest", "cubic"] = "linear",
    padding_mode: Padding = "zeros",
) -> Array:
    xp, rank = namespace(x), x.ndim - 2
    if rank < 1 or grid.ndim != x.ndim or (len(grid), grid.shape[-1]) != (len(x), rank):
        raise ValueError(
            "the grid needs the input's batch and rank, and a coordinate for each axis"
        )
    taps = []
    for axis, size in enumerate(x.shape[2:]):
        shifted = widened(grid[..., rank - 1 - axis]) + 1
        position = shifted / 2 * (size - 1) if align_corners else (shifted * size - 1) / 2
        around = taps_around(position, mode)
        taps.append([(_padded(p, size, padding_mode, align_corners), w) for p, w in around])
    pixels = Pixels(widened(x) if is_float(x.dtype) else x.astype(np.float64))
    y = reduce(iadd, pixels.terms(along(xp.arange(len(x)), 0, rank + 1), taps))
    return like(xp.moveaxis(y, -1, 1), x)


@operator("GridSample", types=_numbers_only, shapes=_sampled_shape)
def grid_sample_16(
    x: Array,
    grid: Array,
    /,
    *,
    align_corners: Flag = 0,
    mode: Literal["bilinear", "nearest", "bicubic"] = "bilinear",
    padding_mode: Padding = "zeros",
) -> Array:
    renamed: Any = mode.removeprefix("bi")
    return grid_sample(
        x, grid, align_corners=align_corners, mode=renamed, padding_mode=padding_mode
    )


def _padded(place: Array, size: int, padding: Padding, align_corners: int) -> Array:
    if padding == "reflection":
        period = max(2 * (size - align_corners), 1)
        place = place % period
        return namespace(place).minimum(place, period - place - (1 - align_corners))
    return place.clip(0, size - 1) if padding == "border" else place


def _grid_shape(node: ir.Node) -> list[list[Any]]:
    batch, rank, _ = dims(node)
    return [[batch, *[None] * rank, rank]]


@operator("AffineGrid", shapes=_grid_shape)
def affine_grid(theta: Array, size: Array, /, *, align_corners: Flag = 0) -> Array:
    xp, (batch, _, *spatial) = namespace(theta), integers(size)
    rank = len(spatial)
    check_shape("theta", theta, (batch, rank, rank + 1))
    wide = widened(theta)
    points = xp.ones((rank + 1, *spatial), wide.dtype)
    for axis, length in enumerate(spatial):
        edge = 1 if align_corners else 1 - 1 / max(length, 1)
        points[rank - 1 - axis] = along(xp.linspace(-edge, edge, length), axis, rank)
    grid = points.reshape(rank + 1, math.prod(spatial)).T @ wide.swapaxes(1, 2)
    return like(grid.reshape(batch, *spatial, rank), theta)


@operator("DeformConv", shapes=lambda n: [[dims(n)[0], dims(n, 1)[0], *dims(n, 2)[2:]]])
def deform_conv(
    x: Array,
    w: Array,
    offset: Array,
    b: Array | None = None,
    mask: Array | None = None,
    /,
    *,
    dilations: Steps | None = None,
    group: PositiveInt = 1,
    kernel_shape: Steps | None = None,
    offset_group: PositiveInt = 1,
    pads: Pads | None = None,
    strides: Steps | None = None,
) -> Array:
    check_weights(x, w, group, kernel_shape)
    if x.shape[1] != w.shape[1] * group or x.shape[1] % offset_group:
        raise ValueError("the channels must match the weights, and offset_group divide them")
    slide = window(x.shape[2:], w.shape[2:], strides=strides, dilations=dilations, pads=pads)
    xp, (batch, channels), rank = namespace(x), x.shape[:2], x.ndim - 2
    images, kernel, places = batch * offset_group, math.prod(slide.kernel), math.prod(slide.output)
    check_shape("offset", offset, (batch, offset_group * kernel * rank, *slide.output))
    offset = widened(offset).reshape(images, kernel, rank, places)
    within, starts = (xp.indices(shape).reshape(rank, -1) for shape in (slide.kernel, slide.output))
    taps = []
    for axis in range(rank):
        regular = within[axis, :, None] * slide.dilations[axis] + starts[axis] * slide.strides[axis]
        taps.append(taps_around(like(regular - slide.before[axis], offset) + offset[:, :, axis]))
    pixels = Pixels(widened(x).reshape(images, channels // offset_group, *x.shape[2:]))
    columns = reduce(iadd, pixels.terms(along(xp.arange(images), 0, 3), taps))
    if mask is not None:
        check_shape("mask", mask, (batch, offset_group * kernel, *slide.output))
        columns *= widened(mask).reshape(images, kernel, places, 1)
    depth = w.shape[1] * kernel
    columns = xp.moveaxis(columns, 3, 1).reshape(batch, group, depth, places)
    y = widened(w).reshape(group, len(w) // group, depth) @ columns
    return like(add_bias(y.reshape(batch, len(w), *slide.output), b), x)
