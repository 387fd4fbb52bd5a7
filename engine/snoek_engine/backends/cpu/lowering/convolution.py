"""Convolutions and pools over one or two spatial axes, on channels-last memory."""

from functools import partial

import onnx_ir as ir

from snoek_engine.backends.cpu.calls import Activation, Axis, Epilogue, Images
from snoek_engine.backends.cpu.calls.slide import Gathering, Slide
from snoek_engine.backends.cpu.lowering.convolver import Convolver, images_of
from snoek_engine.backends.cpu.lowering.elementwise import activate, encode
from snoek_engine.backends.cpu.lowering.products import Finisher
from snoek_engine.backends.cpu.lowering.registry import lowers
from snoek_engine.backends.cpu.lowering.tilings import Layer
from snoek_engine.backends.cpu.memory import Weights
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
from snoek_engine.operators import Array, attributes
from snoek_engine.operators.windows import Window
from snoek_engine.rewrites.editing import inputs

GATHERINGS = {kind: Gathering[kind.name] for kind in Pooling}


def _add_slide(
    tape: Tape,
    gathering: Gathering,
    x: View,
    out: Images,
    slide: Window,
    filters: int,
    epilogue: Epilogue,
) -> None:
    axes = map(Axis, slide.kernel, slide.strides, slide.dilations, slide.before)
    call = Slide(gathering, images_of(x), out, next(axes), next(axes), filters, epilogue)
    lines = x.shape[0] * out.height
    tape.add(call, lines, work=32 * lines * out.width * out.channels)


def known_size(value: ir.Value) -> tuple[int | None, ...]:
    """The height and width of images, where the graph gives them."""
    sizes = [size if isinstance(size, int) and size > 0 else None for size in value.shape or ()]
    return (None, None, *sizes[2:])[-2:]


class Depthwise:
    def __init__(self, filters: Array, weights: Weights) -> None:
        self._shape = filters.shape
        self._stored = weights.store(filters.reshape(len(filters), -1).T)

    def filters(self) -> Array:
        return self._stored.array.T.reshape(self._shape)

    def add(
        self, tape: Tape, x: View, out: Images, slide: Window, before: Activation, after: Epilogue
    ) -> None:
        x = tape.dense(as_images(activate(before, tape, x)), CHANNELS_LAST)
        _add_slide(tape, Gathering.WEIGHTED, x, out, slide, self._stored.address, after)


@lowers("FusedConv")
def convolution(node: ir.Node, weights: Weights) -> Lowered | None:
    if not (layer := Filters(node)).covered:
        return None
    given, filters = attributes(node), inputs(node)[1].const_value.numpy()
    before, finish = encode(given["prologue"]), Finisher(node, weights)
    kernel: Depthwise | Convolver
    if layer.depthwise:
        kernel = Depthwise(filters, weights)
    else:
        axes = (layer.kernel, given["strides"] or (), given["dilations"] or ())
        group = Layer(layer.depth, layer.columns // layer.groups, *((1, 1, *x)[-2:] for x in axes))
        height, width = known_size(node.outputs[0])
        output = height if len(layer.kernel) == 2 else 1, width
        kernel = Convolver(filters, group, output, weights)
    weights.can_rebuild(inputs(node)[1], kernel.filters)

    def plan(tape: Tape, x: View, residual: View | None) -> View:
        slide, out = layer.new(tape, x)
        compute = partial(kernel.add, tape, x, images_of(out), slide, before)
        return finish(tape, out, layer.geometry.order, residual, compute)

    return Lowered(plan, [node.inputs[0], node.inputs[3]])


@lowers("MaxPool", "AveragePool")
def pool(node: ir.Node, weights: Weights) -> Lowered | None:
    if (found := pooling(node)) is None:
        return None
    return Lowered(partial(_plan_pool, GATHERINGS[found[0]], found[1]), node.inputs)


def _plan_pool(gathering: Gathering, geometry: Geometry, tape: Tape, x: View) -> View:
    slide, out = geometry.new(tape, x, x.shape[1])
    _add_slide(tape, gathering, tape.dense(x, geometry.order), images_of(out), slide, 0, Epilogue())
    return out
