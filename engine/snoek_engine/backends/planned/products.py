"""Checks the operands of products and attention, and lays out their results."""

from collections.abc import Callable

import numpy as np

from snoek_engine.backends.planned.arena import Arena, NoKernel
from snoek_engine.backends.planned.movement import reshaped
from snoek_engine.backends.planned.views import Shape, View


def batch_shape(*operands: View | None) -> Shape:
    batches = {x.shape[:-2] for x in operands if x is not None}
    return batches.pop() if len(batches) == 1 else np.broadcast_shapes(*batches)


def batch_strides(batch: Shape, *operands: View) -> list[Shape]:
    return [x.broadcast(batch + x.shape[-2:]).strides[:-2] for x in operands]


def matmul(record: Callable[..., None], tape: Arena, left: View, right: View) -> View:
    """record(tape, a, b, out) gets matrices, or batches of them that broadcast."""
    if not left.ndim or not right.ndim:
        raise ValueError("a scalar is no matrix")
    a = left if left.ndim > 1 else left.broadcast((1, *left.shape))
    b = right if right.ndim > 1 else right.with_axes((*right.shape, 1), (*right.strides, 1))
    if b.shape[-2] != a.shape[-1]:
        raise ValueError("the depths differ")
    batch = batch_shape(a, b)
    out = tape.new((*batch, a.shape[-2], b.shape[-1]))
    record(tape, a, b, out)
    return reshaped(tape, out, batch + left.shape[-2:-1] + right.shape[1:][-1:])


def attention_result(tape: Arena, query: View, key: View, value: View, mask: View | None) -> View:
    """Heads lie side by side in each row, so that joining them afterwards is only a view."""
    if min(query.ndim, key.ndim, value.ndim) < 2:
        raise NoKernel("an operand is a vector")
    if key.shape[-2:] != (query.shape[-1], value.shape[-2]):
        raise ValueError("the depths differ")
    batch = batch_shape(query, key, value, mask)
    last = len(batch) + 1
    order = (*range(last - 2), last - 1, last - 2, last) if len(batch) > 1 else None
    return tape.new((*batch, query.shape[-2], value.shape[-1]), order)
