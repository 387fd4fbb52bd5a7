"""Convolutions and pools over one or two spatial axes, on channels-last memory."""

from functools import lru_cache, partial
from typing import Any

import onnx_ir as ir

from snoek_engine.backends.cpu import calls
from snoek_engine.backends.cpu.calls import Gathering
from snoek_engine.backends.cpu.lowering.products import Finisher, add_product
from snoek_engine.backends.cpu.lowering.registry import lowers
from snoek_engine.backends.cpu.lowering.winograd import LEAST_CHANNELS, Winograd
from snoek_engine.backends.cpu.memory import Weights, unpacked
from snoek_engine.backends.cpu.tape import Tape
from snoek_engine.backends.planned.arena import NoKernel
from snoek_engine.backends.planned.lowering import Lowered
from snoek_engine.backends.planned.views import Shape, View
from snoek_engine.operators import Array, attributes
from snoek_engine.operators.windows import Window, window
from snoek_engine.rewrites.editing import inputs

GEOMETRY = "strides", "dilations", "pads", "auto_pad", "ceil_mode"
LARGEST_STEP = 2**30  # of a window's strides, pads and sizes


class _Geometry:
    """A node's window. One over a single axis is given a height of 1."""

    def __init__(self, kernel: Shape, given: dict[str, Any]) -> None:
        self.order = (0, *range(2, 2 + len(kernel)), 1)
        self._kernel, self._given = kernel, {k: given[k] for k in GEOMETRY if k in given}
        self.window = lru_cache(16)(self._window)

    def _window(self, spatial: Shape) -> Window:
        found = window(spatial, self._kernel, **self._given)
        if max(map(max, vars(found).values())) > LARGEST_STEP:
            raise NoKernel("positions could overflow")
        if len(spatial) == 2:
            return found
        first = zip((1, 1, 1, 0, 0, 1), vars(found).values(), strict=True)
        return Window(*((height, *width) for height, width in first))

    def new(self, tape: Tape, x: View, channels: int) -> tuple[Window, View]:
        slide = self.window(x.shape[2:])
        return slide, tape.new((x.shape[0], channels, *slide.output[4 - x.ndim :]), self.order)


def _images(x: View) -> calls.Images:
    return calls.Images(x.address, x.shape[2] if x.ndim == 4 else 1, x.shape[-1], x.shape[1])


def _add_slide(
    tape: Tape,
    gathering: Gathering,
    x: View,
    out: View,
    slide: Window,
    filters: int,
    epilogue: calls.Epilogue,
) -> None:
    axes = map(calls.Axis, slide.kernel, slide.strides, slide.dilations, slide.before)
    call = calls.Slide(
        gathering, _images(x), _images(out), next(axes), next(axes), filters, epilogue
    )
    tape.add(call, x.shape[0] * slide.output[0], work=32 * out.size)


def with_padding(tape: Tape, x: View, slide: Window, repairs: bool) -> View:
    """The images as [batch, channels, height, width], with every window inside them."""
    if x.ndim == 3:
        x = x.with_axes((*x.shape[:2], 1, x.shape[2]), (*x.strides[:2], 0, x.strides[2]))
    height, width = (max(slide.reach(i), slide.before[i] + x.shape[2 + i]) for i in (0, 1))
    if (height, width) == x.shape[2:]:
        return tape.dense(x, (0, 2, 3, 1))
    padded = tape.new((*x.shape[:2], height, width), (0, 2, 3, 1))
    call = calls.Pad(_images(x), _images(padded), *slide.before, *x.strides)
    tape.add(call, x.shape[0] * height, repairs=repairs)
    return padded


def _add_direct(
    tape: Tape,
    x: View,
    out: View,
    slide: Window,
    filters: int,
    groups: int,
    epilogue: calls.Epilogue,
    repairs: bool = False,
) -> None:
    source = with_padding(tape, x, slide, repairs)
    image, _, line, pixel = source.strides
    (taps_y, taps_x), depth = slide.kernel, x.shape[1] // groups
    if groups == 1 and slide.dilations[1] == 1:  # a line of taps is then one run of values
        taps_x, depth = 1, taps_x * depth
    (height, width), steps = slide.output, (slide.strides[0] * line, slide.strides[1] * pixel)
    tap_steps = slide.dilations[0] * line, slide.dilations[1] * pixel
    patches = calls.Patches(height, width, image, *steps, taps_y, taps_x, *tap_steps)
    operands = source.address, patches, filters, depth, out.shape[1] // groups
    matrices = calls.Matrices(*operands, out.address, out.shape[1], epilogue)
    add_product(tape, matrices, out.size // out.shape[1], groups, repairs=repairs)


@lowers("FusedConv")
def convolution(node: ir.Node, weights: Weights) -> Lowered | None:
    filters, given = inputs(node)[1].const_value.numpy(), attributes(node)
    (columns, depth), kernel, groups = filters.shape[:2], filters.shape[2:], given["group"]
    if len(kernel) > 2 or columns % groups or tuple(given["kernel_shape"] or kernel) != kernel:
        return None
    geometry, finish = _Geometry(kernel, given), Finisher(node, weights)
    depthwise = depth == 1 and columns == groups > 1
    plain = groups == 1 and {*(given["strides"] or ()), *(given["dilations"] or ())} <= {1}
    fast = None
    if plain and kernel == (3, 3) and min(columns, depth) >= LEAST_CHANNELS:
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
        return by_tap.transpose(0, 3, 2, 1).reshape(columns, depth, *kernel)

    weights.can_rebuild(inputs(node)[1], rebuild)

    def plan(tape: Tape, x: View, residual: View | None) -> View:
        if x.ndim != 2 + len(kernel) or x.shape[1] != depth * groups:
            raise ValueError("the channels differ")
        slide, out = geometry.new(tape, x, columns)
        if depthwise or fast:
            x = tape.dense(x, geometry.order)

        def compute(epilogue: calls.Epilogue) -> None:
            if depthwise:
                _add_slide(tape, Gathering.WEIGHTED, x, out, slide, stored.address, epilogue)
                return
            if fast:
                fast.add(tape, x.shape[0], _images(x), _images(out), slide.before, epilogue)
            # Winograd spreads an infinity over its tile as NaN, so such a layer is redone directly.
            _add_direct(tape, x, out, slide, stored.address, groups, epilogue, fast is not None)

        return finish(tape, out, geometry.order, residual, compute)

    return Lowered(plan, [node.inputs[0], node.inputs[3]])


@lowers("MaxPool", "AveragePool")
def pool(node: ir.Node, weights: Weights) -> Lowered | None:
    given = attributes(node)
    padded = any(given["pads"] or ()) or given["auto_pad"].startswith("SAME")
    gathering = Gathering.MAXIMUM if node.op_type == "MaxPool" else Gathering.MEAN
    if padded and given.get("count_include_pad"):
        if given["ceil_mode"]:  # a last window would count only some of its padding
            return None
        gathering = Gathering.MEAN_WITH_PADDING
    if len(given["kernel_shape"]) > 2:
        return None
    geometry = _Geometry(tuple(given["kernel_shape"]), given)
    return Lowered(partial(_plan_pool, gathering, geometry), node.inputs)


def _plan_pool(gathering: Gathering, geometry: _Geometry, tape: Tape, x: View) -> View:
    slide, out = geometry.new(tape, x, x.shape[1])
    _add_slide(tape, gathering, tape.dense(x, geometry.order), out, slide, 0, calls.Epilogue())
    return out
