"""Transposed convolution, as one ordinary convolution for each phase of its stride.

Along an axis, y[q * stride + phase] is the sum over j of x[q - j] * w[phase + j * stride].
So nothing is scattered, and no zero between the inputs is multiplied.
"""

import math
from itertools import groupby, product

import numpy as np
import onnx_ir as ir

from snoek_engine.backends.cpu.calls import Activation, Epilogue, Images
from snoek_engine.backends.cpu.lowering.convolution import known_size
from snoek_engine.backends.cpu.lowering.convolver import Convolver
from snoek_engine.backends.cpu.lowering.registry import lowers
from snoek_engine.backends.cpu.lowering.tilings import Layer
from snoek_engine.backends.cpu.memory import Weights
from snoek_engine.backends.cpu.tape import Tape
from snoek_engine.backends.planned.arena import NoKernel
from snoek_engine.backends.planned.lowering import Lowered
from snoek_engine.backends.planned.movement import reshaped
from snoek_engine.backends.planned.views import View
from snoek_engine.backends.planned.windows import LARGEST_STEP
from snoek_engine.operators import attributes
from snoek_engine.operators.windows import Window
from snoek_engine.program import constant
from snoek_engine.rewrites.editing import inputs

MOST_PHASES = 1024


@lowers("ConvTranspose")
def transposed_convolution(node: ir.Node, weights: Weights) -> Lowered | None:
    given, (_, w, b) = attributes(node), inputs(node, 3)
    filters, bias = constant(w), constant(b)
    if filters is None or filters.ndim not in (3, 4) or not filters.size:
        return None
    (depth, columns), rank = filters.shape[:2], filters.ndim - 2
    if b is not None and (bias is None or bias.shape != (columns,)):
        return None
    strides, extra = given["strides"] or [1] * rank, given["output_padding"] or [0] * rank
    pads = given["pads"] or [0] * 2 * rank
    plain = (
        (given["group"], given["auto_pad"], given["output_shape"]) == (1, "NOTSET", None)
        and tuple(given["dilations"] or [1] * rank) == (1,) * rank
        and tuple(given["kernel_shape"] or filters.shape[2:]) == filters.shape[2:]
        and len(strides) == len(extra) == len(pads) / 2 == rank
    )
    if (
        not plain
        or math.prod(strides) > MOST_PHASES
        or np.greater(strides, filters.shape[2:]).any()
    ):
        return None
    if rank == 1:  # it is given a height of 1
        filters, strides, extra = filters[:, :, None], [1, *strides], [0, *extra]
        pads = [0, pads[0], 0, pads[1]]
    kernel, (down, across) = filters.shape[2:], strides
    output = known_size(inputs(node)[0])
    output = output[0] if rank == 2 else 1, output[1]
    own = [filters[:, :, y::down, x::across] for y, x in product(range(down), range(across))]
    # Neighbouring phases with as many taps are the columns of one convolution.
    layers = []
    for taps, alike in groupby(own, key=lambda phase: phase.shape[2:]):
        joined = np.concatenate([*alike], axis=1)[:, :, ::-1, ::-1].swapaxes(0, 1)
        layer = Layer(depth, len(joined), taps, (1, 1), (1, 1))
        sizes = tuple(size and size + more - 1 for size, more in zip(output, taps, strict=True))
        layers.append((layer, Convolver(joined, layer, sizes, weights)))
    biases = weights.store(None if bias is None else np.tile(bias, len(own)))

    def plan(tape: Tape, x: View) -> View:
        if x.ndim != 2 + rank or x.shape[1] != depth:
            raise ValueError("the channels differ")
        batch, spatial = x.shape[0], (1, *x.shape[2:])[-2:]
        ends = [(spatial[i] - 1) * strides[i] + kernel[i] + extra[i] - pads[2 + i] for i in (0, 1)]
        if min(ends[0] - pads[0], ends[1] - pads[1]) < 1 or max(ends) > LARGEST_STEP:
            raise NoKernel("the output is empty, or positions could overflow")
        height, width = -(-ends[0] // down), -(-ends[1] // across)
        out = tape.new((batch, height, width, down, across, columns))
        place, after = out.address, Epilogue(biases.address)
        for layer, convolver in layers:
            before = layer.kernel[0] - 1, layer.kernel[1] - 1
            slide = Window(layer.kernel, (1, 1), (1, 1), before, (0, 0), (height, width))
            target = Images(place, height, width, down * across * columns)
            convolver.add(tape, x, target, slide, Activation(), after)
            place += 4 * layer.columns
        shape = batch, height * down, width * across, columns
        y = reshaped(tape, out.transpose((0, 1, 3, 2, 4, 5)), shape).transpose((0, 3, 1, 2))
        y = y.part(2, pads[0], ends[0] - pads[0]).part(3, pads[1], ends[1] - pads[1])
        return y if rank == 2 else reshaped(tape, y, (batch, columns, y.shape[3]))

    return Lowered(plan, node.inputs[:1])
