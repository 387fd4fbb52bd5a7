"""Convolutions and pools over one or two spatial axes, on channels-last memory.

In float32, layers are cuBLASLt products on patches or Winograd's tiles, which unlike cuDNN need
no plan for each shape. cuDNN takes what it does best: groups, and tensor cores.
"""

import math
from dataclasses import replace
from functools import partial

import numpy as np
import onnx_ir as ir

from snoek_engine.backends.cuda.calls import Convolution, Field, Product
from snoek_engine.backends.cuda.lowering.elementwise import on_floats
from snoek_engine.backends.cuda.lowering.products import Finisher, matrices, stored_matrix
from snoek_engine.backends.cuda.lowering.registry import lowers
from snoek_engine.backends.cuda.tape import STATUS, Tape
from snoek_engine.backends.cuda.weights import Weights
from snoek_engine.backends.planned.lowering import Lowered
from snoek_engine.backends.planned.views import View
from snoek_engine.backends.planned.windows import (
    CHANNELS_LAST,
    Filters,
    Pooling,
    as_images,
    pooling,
    winograd_filters,
)
from snoek_engine.operators import Array
from snoek_engine.operators.windows import Window
from snoek_engine.rewrites.editing import inputs

PATCH_VALUES = 2**26  # that are gathered for one product
WINOGRAD_CHANNELS = 32  # with fewer, or with fewer tiles, the transforms cost more than they save
WINOGRAD_TILES = 8


def _window(x: View, slide: Window) -> list[Field]:
    """The kernels' struct of that name."""
    steps = *slide.kernel, *slide.strides, *slide.dilations, *slide.before
    return [*x.shape[2:], x.shape[1], *slide.output, *steps, *x.strides]


def _pixels(tape: Tape, x: View) -> View:
    """Images as one matrix, with a row for each pixel."""
    return matrices(tape, x.transpose(CHANNELS_LAST), (1, x.size // x.shape[1], x.shape[1]))


class _Layer:
    """Each way to compute a layer takes images, and returns what it wrote to."""

    def __init__(self, node: ir.Node, filters: Filters, weights: Weights) -> None:
        self._filters, self._finish = filters, Finisher(node, weights)
        self._source = weights.source("windows", ACTIVATION=self._finish.code)
        self._plain = weights.source("windows", ACTIVATION="x")
        values = inputs(node)[1].const_value.numpy()
        values = values.reshape(*values.shape[:2], -1, values.shape[-1])
        sliding = len(filters.kernel) == 2 and filters.kernel != (1, 1)
        self._points = None
        if filters.depthwise:
            self._compute, self._stored = (
                self._depthwise,
                weights.store(values.transpose(2, 3, 1, 0)),
            )
        elif filters.groups > 1 or (weights.fast and sliding):
            self._compute, self._stored = self._cudnn, _channels_last(weights, values)
            self._add = on_floats(weights, "return v0 + v1;", 2)
            self._zero = weights.store(np.zeros((), np.float32))
        else:
            matrix = values.transpose(2, 3, 1, 0).reshape(-1, filters.columns)
            self._compute, self._stored = self._products, stored_matrix(weights, matrix)
            if filters.suit_winograd and min(values.shape[:2]) >= WINOGRAD_CHANNELS:
                self._points = weights.store(winograd_filters(values, 4).astype(np.float32))

    def plan(self, tape: Tape, x: View, residual: View | None) -> View:
        slide, out = self._filters.new(tape, x)
        return self._compute(tape, as_images(x), slide, out, residual)

    def _in_kernel(self, tape: Tape, out: View, residual: View | None) -> list[Field] | None:
        """The kernels' Epilogue, unless the residual has to be broadcast."""
        if residual is not None and residual.shape != out.shape:
            return None
        return [self._finish.bias, residual and tape.dense(residual, self._filters.geometry.order)]

    def _depthwise(
        self, tape: Tape, x: View, slide: Window, out: View, residual: View | None
    ) -> View:
        whole = self._in_kernel(tape, out, residual)
        arguments = x, self._stored, out, _window(x, slide), whole or [self._finish.bias, None]
        source = self._source if whole else self._plain
        tape.for_each(out.size, source, "depthwise", *arguments, out.size)
        return out if whole else self._finish.after(tape, out, residual)

    def _cudnn(self, tape: Tape, x: View, slide: Window, out: View, residual: View | None) -> View:
        bias, y = self._finish.bias, as_images(out)
        fused = self._filters.groups == 1 and bias and self._finish.relu and residual is None
        if slide.before != slide.after or x.address % 16:  # few of its kernels take either
            x, slide = self._padded(tape, x, slide), replace(slide, before=(0, 0), after=(0, 0))
        x = tape.dense(x, CHANNELS_LAST)
        tape.calls.append(Convolution(x, self._stored, y, slide, bias if fused else None))
        if fused:
            return out
        if bias is not None:
            tape.map(self._add, y, y, bias.with_axes((bias.size, 1, 1), (1, 0, 0)))
        return self._finish.after(tape, out, residual)

    def _padded(self, tape: Tape, x: View, slide: Window) -> View:
        sides = map(sum, zip(x.shape[2:], slide.before, slide.after, strict=True))
        padded = tape.copy(self._zero, tape.new((*x.shape[:2], *sides), CHANNELS_LAST))
        tape.copy(
            x, padded.part(2, slide.before[0], x.shape[2]).part(3, slide.before[1], x.shape[3])
        )
        return padded

    def _products(
        self, tape: Tape, x: View, slide: Window, out: View, residual: View | None
    ) -> View:
        tiling = replace(slide, strides=(4, 4), output=tuple(-(-n // 4) for n in slide.output))
        tiles = x.shape[0] * math.prod(tiling.output)
        epilogue = self._in_kernel(tape, out, residual) if self._points else None
        if self._points is None or tiles < WINOGRAD_TILES or epilogue is None:
            compute = partial(self._on_patches, tape, x, slide, _pixels(tape, as_images(out)))
            return self._finish(tape, out, self._filters.geometry.order, residual, compute)
        source, target = (tape.new((36, tiles, y.shape[1])) for y in (x, out))
        taken, made = source.size // 36, target.size // 36
        tape.for_each(taken, self._plain, "winograd_input", x, source, _window(x, tiling), taken)
        tape.calls.append(Product(source, self._points, target))
        arguments = target, out, _window(out, replace(tiling, before=(0, 0))), epilogue, made
        tape.for_each(made, self._source, "winograd_output", *arguments, STATUS)
        return out

    def _on_patches(
        self, tape: Tape, x: View, slide: Window, y: View, residual: View | None, relu: bool
    ) -> None:
        rows, depth, bias = y.shape[1], self._stored.shape[1], self._finish.bias
        if {*slide.kernel, *slide.strides} == {1} and slide.output == x.shape[2:]:
            tape.calls.append(Product(_pixels(tape, x), self._stored, y, bias, residual, relu))
            return
        wide = (
            x.strides[1] == 1
            and math.gcd(x.shape[1], x.address // 4, *x.strides[::2], x.strides[3]) % 4 == 0
        )
        block = min(rows, max(PATCH_VALUES // depth // 64 * 64, 64))
        patches = tape.new((1, block, depth))
        for first in range(0, rows, block):
            part = patches.part(1, 0, min(block, rows - first))
            count, kernel = (part.size // 4, "wide_patches") if wide else (part.size, "patches")
            tape.for_each(count, self._plain, kernel, x, part, _window(x, slide), first, count)
            added = residual and y._replace(address=residual.address).part(1, first, part.shape[1])
            result = y.part(1, first, part.shape[1])
            tape.calls.append(Product(part, self._stored, result, bias, added, relu))


def _channels_last(weights: Weights, filters: Array) -> View:
    return weights.store(filters.transpose(CHANNELS_LAST)).transpose((0, 3, 1, 2))


@lowers("FusedConv")
def convolution(node: ir.Node, weights: Weights) -> Lowered | None:
    if not (filters := Filters(node)).covered:
        return None
    return Lowered(_Layer(node, filters, weights).plan, [node.inputs[0], node.inputs[3]])


@lowers("MaxPool", "AveragePool")
def pool(node: ir.Node, weights: Weights) -> Lowered | None:
    if (found := pooling(node)) is None:
        return None
    (kind, geometry), source = found, weights.source("windows", ACTIVATION="x")

    def plan(tape: Tape, x: View) -> View:
        slide, out = geometry.new(tape, x, x.shape[1])
        arguments = x, out, _window(as_images(x), slide), out.size
        if kind is Pooling.MAXIMUM:
            tape.for_each(out.size, source, "max_pool", *arguments)
        else:
            padding = int(kind is Pooling.MEAN_WITH_PADDING)
            tape.for_each(out.size, source, "mean_pool", *arguments, padding)
        return out

    return Lowered(plan, node.inputs)
