"""Transposed convolution, as one ordinary convolution for each phase of its stride.

Along an axis, y[q * stride + phase] is the sum over j of x[q - j] * w[phase + j * stride].
So nothing is scattered, and no zero between the inputs is multiplied.
"""

import math
from itertools import product

import numpy as np
import onnx_ir as ir

from snoek_engine.backends.cpu.calls import Epilogue
from snoek_engine.backends.cpu.calls.product import Matrices, Patches
from snoek_engine.backends.cpu.lowering.convolution import padded_images
from snoek_engine.backends.cpu.lowering.products import add_product
from snoek_engine.backends.cpu.lowering.registry import lowers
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
    taps = tuple(-(-size // stride) for size, stride in zip(kernel, strides, strict=True))
    phases, stored_bias = [], weights.store(bias)
    for y, x in product(range(down), range(across)):
        own = filters[:, :, y::down, x::across][:, :, ::-1, ::-1].transpose(2, 3, 0, 1)
        phases.append((own.shape[:2], weights.pack_matrix(own.reshape(-1, columns))))

    def plan(tape: Tape, x: View) -> View:
        if x.ndim != 2 + rank or x.shape[1] != depth:
            raise ValueError("the channels differ")
        batch, spatial = x.shape[0], (1, *x.shape[2:])[-2:]
        ends = [(spatial[i] - 1) * strides[i] + kernel[i] + extra[i] - pads[2 + i] for i in (0, 1)]
        if min(ends[0] - pads[0], ends[1] - pads[1]) < 1 or max(ends) > LARGEST_STEP:
            raise NoKernel("the output is empty, or positions could overflow")
        height, width = -(-ends[0] // down), -(-ends[1] // across)
        slide = Window(taps, (1, 1), (1, 1), (taps[0] - 1, taps[1] - 1), (0, 0), (height, width))
        source = padded_images(tape, x, slide, False)
        image, _, line, pixel = source.strides
        out = tape.new((batch, height, width, down, across, columns))
        for phase, ((taps_y, taps_x), packed) in enumerate(phases):
            first = source.address + 4 * ((taps[0] - taps_y) * line + (taps[1] - taps_x) * pixel)
            patches = Patches(height, width, image, line, pixel, taps_y, 1, line)
            operands = first, patches, packed.address, taps_x * depth, columns
            target = out.address + 4 * phase * columns, len(phases) * columns
            matrices = Matrices(*operands, *target, Epilogue(stored_bias.address))
            add_product(tape, matrices, batch * height * width)
        shape = batch, height * down, width * across, columns
        y = reshaped(tape, out.transpose((0, 1, 3, 2, 4, 5)), shape).transpose((0, 3, 1, 2))
        y = y.part(2, pads[0], ends[0] - pads[0]).part(3, pads[1], ends[1] - pads[1])
        return y if rank == 2 else reshaped(tape, y, (batch, columns, y.shape[3]))

    return Lowered(plan, node.inputs[:1])
