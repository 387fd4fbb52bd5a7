"""Pad, as copies into the middle and the margins of its result."""

import numpy as np
import onnx_ir as ir

from snoek_engine.backends.cpu.lowering.registry import lowers
from snoek_engine.backends.cpu.memory import Weights
from snoek_engine.backends.cpu.tape import Tape
from snoek_engine.backends.planned.arena import NoKernel
from snoek_engine.backends.planned.lowering import Lowered
from snoek_engine.backends.planned.views import View
from snoek_engine.operators import Array, attributes
from snoek_engine.operators.arguments import checked_axes, integers
from snoek_engine.program import constant
from snoek_engine.rewrites.editing import inputs


@lowers("Pad")
def pad(node: ir.Node, weights: Weights) -> Lowered | None:
    given, (_, sizes, value, axes) = attributes(node), inputs(node, 4)
    fill = np.asarray(given.get("value", 0) if value is None else constant(value))
    if fill.size != 1 or fill.item() is None:
        return None
    mode, stored = given["mode"], weights.store(fill.astype(np.float32).reshape(()))

    def plan(tape: Tape, x: View, pads: Array | None, axes: Array | None) -> View:
        amounts = integers(given["pads"] if pads is None else pads)
        chosen = range(x.ndim) if axes is None else checked_axes(axes, x.ndim)
        if len(amounts) != 2 * len(chosen):
            raise ValueError("pads needs two values for each axis")
        margins, shape = {}, list(x.shape)
        for axis, before, after in zip(chosen, amounts, amounts[len(chosen) :], strict=False):
            if not before and not after:
                continue
            if (kept := x.shape[axis] + min(before, 0) + min(after, 0)) < 1:
                raise NoKernel("nothing of an axis is left")
            x, shape[axis] = x.part(axis, max(-before, 0), kept), x.shape[axis] + before + after
            if max(before, after) > 0:
                margins[axis] = max(before, 0), kept, max(after, 0)
        if not margins:
            return x
        y = done = tape.new(tuple(shape), x.order)
        for axis, (before, kept, _) in margins.items():
            done = done.part(axis, before, kept)
        tape.copy(x, done)
        for axis, (before, kept, after) in margins.items():
            inner, done = done, done.part(axis, -before, shape[axis])
            for start, size in ((-before, before), (kept, after)):
                if not size:
                    continue
                source = View(None, stored.address, (), (), x.dtype)
                if mode != "constant":
                    source = _beside(mode, inner, axis, start < 0, size)
                tape.copy(source, inner.part(axis, start, size))
        return y

    return Lowered(plan, node.inputs[:1], [sizes, axes])


def _beside(mode: str, x: View, axis: int, is_before: bool, size: int) -> View:
    """What a margin repeats."""
    last = x.shape[axis] - 1
    if mode == "edge":
        return x.part(axis, 0 if is_before else last, 1)
    if size > last:
        raise NoKernel("the margin repeats the axis more than once")
    if mode == "wrap":
        return x.part(axis, last + 1 - size if is_before else 0, size)
    mirrored = x.part(axis, size if is_before else last - 1, size)
    strides = tuple(-step if i == axis else step for i, step in enumerate(x.strides))
    return mirrored.with_axes(mirrored.shape, strides)
