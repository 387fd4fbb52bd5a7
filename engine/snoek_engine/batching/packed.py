"""Run the pieces that `packing` cuts, on batches of different lengths."""

from collections.abc import Sequence
from itertools import accumulate
from typing import Any

import numpy as np
import onnx_ir as ir

from snoek_engine.backends import Backend
from snoek_engine.batching.joining import concatenate
from snoek_engine.batching.packing import Mask, Pieces, Tokens
from snoek_engine.model import Model
from snoek_engine.operators import Array
from snoek_engine.program import Step, rejection

Values = dict[str, Array]
Sizes = list[tuple[int, int]]  # the rows and the length of each batch

SEQUENCE_STEP = 32  # empty sequences round the count up, so that few plans serve all batches


class Packed(Step):
    """The whole model as one step. A lone request takes it too, so the weights exist only once."""

    def __init__(self, model: Model, pieces: Pieces, backend: Backend) -> None:
        self._input_names, self._output_names = model.inputs.names, model.outputs.names
        # The graph's own values would keep its weights alive.
        self.inputs = [ir.Value(name=name) for name in self._input_names]
        self.outputs = [ir.Value(name=name) for name in self._output_names]
        self._head, self._tail = _Apart(pieces.head, backend), _Apart(pieces.tail, backend)
        self._backend, self._body = backend, backend.compile(pieces.body)
        self._entries, self._masks, self._exits = pieces.entries, pieces.masks, pieces.exits
        self._measure = pieces.measure

    def run(self, arrays: list[Any], workspace: Any) -> Sequence[Array]:
        return self.run_all([arrays], workspace)[0]

    def run_all(self, batches: Sequence[Sequence[Array]], workspace: Any) -> list[list[Array]]:
        """The model's outputs for each set of its inputs."""
        groups = [dict(zip(self._input_names, arrays, strict=True)) for arrays in batches]
        name, row_axis, token_axis = self._measure
        sizes = [(x[name].shape[row_axis or 0], x[name].shape[token_axis]) for x in groups]
        for values in groups:
            self._head.extend(values, workspace)

        lengths = [length for rows, length in sizes for _ in range(rows * bool(length))]
        lengths.append(spare := self._backend.spare_tokens(sum(lengths)))
        lengths += [0] * (SEQUENCE_STEP - 1 - (len(lengths) - 1) % SEQUENCE_STEP)
        given = [self._pack(tokens, groups, sizes, spare) for tokens in self._entries]
        given += [_pack_mask(mask, groups, sizes, lengths, workspace.limit) for mask in self._masks]
        given.append(np.array([0, *accumulate(lengths)], np.int64))
        for tokens, array in zip(self._exits, self._body.run(given, workspace), strict=True):
            _unpack(tokens, array, groups, sizes)

        for values in groups:
            self._tail.extend(values, workspace)
        return [[values[name] for name in self._output_names] for values in groups]

    def _pack(self, tokens: Tokens, groups: list[Values], sizes: Sizes, spare: int) -> Array:
        """Spare tokens repeat a real one, since the model might refuse any other."""
        parts = []
        for values, (rows, length) in zip(groups, sizes, strict=True):
            x = _by_row(values[tokens.name], tokens.row_axis, rows).swapaxes(
                1, tokens.token_axis + 1
            )
            parts.append(x.reshape(rows * length, *x.shape[2:]))
        if spare:
            parts.append(parts[0][:1].repeat(spare, 0))
        turned = [part.swapaxes(0, tokens.token_axis) for part in parts]
        return concatenate(turned, tokens.token_axis, self._backend.empty)


class _Apart:
    """A piece that runs once for each length."""

    def __init__(self, graph: ir.Graph, backend: Backend) -> None:
        self._reads = [str(value.name) for value in graph.inputs]
        self._writes = [str(value.name) for value in graph.outputs]
        self._program = backend.compile(graph) if self._writes else None

    def extend(self, values: Values, workspace: Any) -> None:
        if self._program is not None:
            made = self._program.run([values[name] for name in self._reads], workspace)
            values.update(zip(self._writes, made, strict=True))


def _by_row(array: Array, row_axis: int | None, rows: int) -> Array:
    """What each row would have given alone, along a new first axis."""
    if row_axis is None:
        return np.broadcast_to(array, (rows, *array.shape))
    return array[None].swapaxes(0, row_axis + 1)


def _unpack(tokens: Tokens, array: Array, groups: list[Values], sizes: Sizes) -> None:
    assert tokens.row_axis is not None
    array, start = array.swapaxes(0, tokens.token_axis), 0
    for values, (rows, length) in zip(groups, sizes, strict=True):
        x = array[start : start + rows * length].reshape(rows, length, *array.shape[1:])
        x = x.swapaxes(1, tokens.token_axis + 1).swapaxes(0, tokens.row_axis + 1)[0]
        values[tokens.name] = x.copy() if groups[1:] else np.ascontiguousarray(x)
        start += rows * length


def _pack_mask(
    mask: Mask, groups: list[Values], sizes: Sizes, lengths: list[int], limit: int
) -> Array:
    """As PackedAttention takes it."""
    total, longest = sum(lengths), max(1, *lengths, *(length for _, length in sizes))
    width = 1 << (longest - 1).bit_length() if mask.per_query else 1
    given = [values[mask.name] for values in groups]
    place = f"the attention mask {mask.name!r}"
    if (size := 4 * mask.heads * total * width) > limit:
        reason = f"A result needs over {size:,} bytes; the limit is {limit:,}"
        raise rejection(place, given, MemoryError(reason))
    packed, start = np.zeros((mask.heads, total, width), np.float32), 0
    for array, (rows, length) in zip(given, sizes, strict=True):
        x = _by_row(array, mask.row_axis, rows)
        x = x.reshape(rows, *(1, 1, 1, *x.shape[1:])[-3:]).swapaxes(0, 1)
        own = packed[:, start : start + rows * length].reshape(mask.heads, rows, length, width)
        try:
            own[..., :length] = x if mask.per_query else x.swapaxes(2, 3)
        except ValueError as error:
            raise rejection(place, [array], error) from error
        start += rows * length
    return packed if mask.per_query else packed[..., 0]
