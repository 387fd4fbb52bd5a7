"""Convolutions and pools over one or two spatial axes, on channels-last memory."""

from functools import partial

import onnx_ir as ir

from snoek_engine.backends.cpu.calls import Axis, Epilogue, Images
from snoek_engine.backends.cpu.calls.movement import Pad
from snoek_engine.backends.cpu.calls.product import Matrices, Patches
from snoek_engine.backends.cpu.calls.slide import Gathering, Slide
from snoek_engine.backends.cpu.lowering.products import Finisher, add_product
from snoek_engine.backends.cpu.lowering.registry import lowers
from snoek_engine.backends.cpu.lowering.winograd import LEAST_CHANNELS, Winograd
from snoek_engine.backends.cpu.memory import Weights, unpacked
from snoek_engine.backends.cpu.tape import Tape
from snoek_engine.backends.planned.lowering import Lowered
from snoek_engine.backends.planned.views import View
from snoek_engine.backends.planned.windows import (
    CHANNELS_LAST,
    Filters,
    Geometry,
    Pooling,
    as_images,
    pooling,
)
from snoek_engine.operators import Array
from snoek_engine.operators.windows import Window
from snoek_engine.rewrites.editing import inputs

GATHERINGS = {kind: Gathering[kind.name] for kind in Pooling}


def _images(x: View) -> Images:
    return Images(x.address, x.shape[2] if x.ndim == 4 else 1, x.shape[-1], x.shape[1])


def _add_slide(
    tape: Tape,
    gathering: Gathering,
    x: View,
    out: View,
    slide: Window,
    filters: int,
    epilogue: Epilogue,
) -> None:
    axes = map(Axis, slide.kernel, slide.strides, slide.dilations, slide.before)
    call = Slide(gathering, _images(x), _images(out), next(axes), next(axes), filters, epilogue)
    tape.add(call, x.shape[0] * slide.output[0], work=32 * out.size)


def padded_images(tape: Tape, x: View, slide: Window, repairs: bool) -> View:
    """The images as [batch, channels, height, width], with every window inside them."""
    x = as_images(x)
    height, width = (max(slide.reach(i), slide.before[i] + x.shape[2 + i]) for i in (0, 1))
    if (height, width) == x.shape[2:]:
        return tape.dense(x, CHANNELS_LAST)
    padded = tape.new((*x.shape[:2], height, width), CHANNELS_LAST)
    call = Pad(_images(x), _images(padded), *slide.before, *x.strides)
    tape.add(call, x.shape[0] * height, repairs=repairs)
    return padded


def _add_direct(
    tape: Tape,
    x: View,
    out: View,
    slide: Window,
    filters: int,
    groups: int,
    epilogue: Epilogue,
    repairs: bool = False,
) -> None:
    source = padded_images(tape, x, slide, repairs)
    image, _, line, pixel = source.strides
    (taps_y, taps_x), depth = slide.kernel, x.shape[1] // groups
    if groups == 1 and slide.dilations[1] == 1:  # a line of taps is then one run of values
        taps_x, depth = 1, taps_x * depth
    (height, width), steps = slide.output, (slide.strides[0] * line, slide.strides[1] * pixel)
    tap_steps = slide.dilations[0] * line, slide.dilations[1] * pixel
    patches = Patches(height, width, image, *steps, taps_y, taps_x, *tap_steps)
    operands = source.address, patches, filters, depth, out.shape[1] // groups
    matrices = Matrices(*operands, out.address, out.shape[1], epilogue)
    add_product(tape, matrices, out.size // out.shape[1], groups, repairs=repairs)


@lowers("FusedConv")
def convolution(node: ir.Node, weights: Weights) -> Lowered | None:
    if not (layer := Filters(node)).covered:
        return None
    filters, finish = inputs(node)[1].const_value.numpy(), Finisher(node, weights)
    columns, depth, groups, depthwise = layer.columns, layer.depth, layer.groups, layer.depthwise
    fast, order = None, layer.geometry.order
    if layer.suit_winograd and min(columns, depth) >= LEAST_CHANNELS:
        fast = Winograd(filters, node.outputs[0].shape, weights)
    # [groups][taps][depth][columns]
    arranged = filters.reshape(groups, columns // groups, depth, -1).transpose(0, 3, 2, 1)
    if depthwise:
        stored = weights.store(arranged[:, :, 0, 0].T)
    else:
        shape = groups, filters[0].size, columns // groups
        stored = weights.pack(shape, lambda: arranged, streamed=fast is None)

    def rebuild() -> Array:
        kept = stored.array.T if depthwise else unpacked(stored, columns // groups)
        by_tap = kept.reshape(groups, -1, depth, columns // groups)
        return by_tap.transpose(0, 3, 2, 1).reshape(columns, depth, *layer.kernel)

    weights.can_rebuild(inputs(node)[1], rebuild)

    def plan(tape: Tape, x: View, residual: View | None) -> View:
        slide, out = layer.new(tape, x)
        if depthwise or fast:
            x = tape.dense(x, order)

        def compute(epilogue: Epilogue) -> None:
            if depthwise:
                _add_slide(tape, Gathering.WEIGHTED, x, out, slide, stored.address, epilogue)
                return
            if fast:
                fast.add(tape, x.shape[0], _images(x), _images(out), slide.before, epilogue)
            # Winograd spreads an infinity over its tile as NaN, so such a layer is redone directly.
            _add_direct(tape, x, out, slide, stored.address, groups, epilogue, fast is not None)

        return finish(tape, out, order, residual, compute)

    return Lowered(plan, [node.inputs[0], node.inputs[3]])


@lowers("MaxPool", "AveragePool")
def pool(node: ir.Node, weights: Weights) -> Lowered | None:
    if (found := pooling(node)) is None:
        return None
    return Lowered(partial(_plan_pool, GATHERINGS[found[0]], found[1]), node.inputs)


def _plan_pool(gathering: Gathering, geometry: Geometry, tape: Tape, x: View) -> View:
    slide, out = geometry.new(tape, x, x.shape[1])
    _add_slide(tape, gathering, tape.dense(x, geometry.order), out, slide, 0, Epilogue())
    return out
