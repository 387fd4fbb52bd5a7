"""Run the pieces that `packing` cuts, on batches of different lengths and without their padding."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import onnx_ir as ir

from snoek_engine.backends import Backend
from snoek_engine.batching.joining import concatenate
from snoek_engine.batching.packing import Mask, Pieces, Tokens, pick_tokens
from snoek_engine.batching.padding import Roles, hides_nothing, roles_of
from snoek_engine.model import Model
from snoek_engine.operators import Array
from snoek_engine.program import Program, Steps, rejection

SEQUENCE_STEP = 32  # empty sequences round the count up, so that few plans serve all batches
LAYOUTS_KEPT = 256


class _Batch(NamedTuple):
    """Requests of one length."""

    values: dict[str, Array]
    rows: int
    length: int
    roles: Roles | None  # None if every token is a key


class _Layout(NamedTuple):
    spare: int  # tokens after the real ones
    lists: list[Array]  # the body's last inputs: the offsets, and any tokens that it picks
    leaving: list[Array]  # for each batch, flags for the tokens that the body gives


class Packed(Program):
    """The whole model. A lone request takes it too, so the weights exist only once."""

    def __init__(self, model: Model, pieces: Pieces, backend: Backend) -> None:
        super().__init__([], [], [])
        self._input_names, self._output_names = model.inputs.names, model.outputs.names
        self._entries, self._masks, self._exits = pieces.entries, pieces.masks, pieces.exits
        self._measure, self._demand, self._masked = pieces.measure, pieces.demand, pieces.masked
        self._picks_keys = backend.picks_tokens and pieces.masked
        self._picks_exits = backend.picks_tokens and self._demand.is_narrow
        pick_tokens(pieces, self._picks_keys, self._picks_exits)
        self._head, self._tail = _Apart(pieces.head, backend), _Apart(pieces.tail, backend)
        self._backend, self._body = backend, backend.compile(pieces.body)
        self.steps, self.steady = [*self._head.steps, *self._body.steps, *self._tail.steps], False
        self._lone_layouts: dict[int, _Layout] = {}

    def run(self, inputs: list[Array], workspace: Any) -> list[Array]:
        return self.run_all([inputs], workspace)[0]

    def run_all(self, inputs: Sequence[Sequence[Array]], workspace: Any) -> list[list[Array]]:
        """The model's outputs for each set of its inputs."""
        batches, layout, given = self._enter(inputs, workspace)
        return self._leave(batches, layout, self._body.run(given, workspace), workspace)

    def run_in_steps(self, inputs: list[Array], workspace: Any) -> Steps:
        batches, layout, given = self._enter([inputs], workspace)
        made = yield from self._body.run_in_steps(given, workspace)
        return self._leave(batches, layout, made, workspace)[0]

    def _enter(
        self, inputs: Sequence[Sequence[Array]], workspace: Any
    ) -> tuple[list[_Batch], _Layout, list[Array]]:
        batches = [self._begin(arrays, workspace) for arrays in inputs]
        values, rows, length, roles = batches[0]
        if rows == len(batches) == 1 and roles is None and not self._backend.spare_tokens(length):
            # One sentence is packed already, and sorting it out would add a twentieth to its run.
            if (layout := self._lone_layouts.get(length)) is None:
                if len(self._lone_layouts) >= LAYOUTS_KEPT:
                    self._lone_layouts.clear()
                layout = self._lone_layouts[length] = self._layout(batches)
            given = [values[tokens.name] for tokens in self._entries]
            given += [_lone_mask(mask, values[mask.name], length) for mask in self._masks]
            return batches, layout, given + layout.lists
        layout = self._layout(batches)
        given = [self._pack(tokens, batches, layout.spare) for tokens in self._entries]
        given += [self._pack_mask(x, batches, layout.spare, workspace.limit) for x in self._masks]
        return batches, layout, given + layout.lists

    def _begin(self, arrays: Sequence[Array], workspace: Any) -> _Batch:
        values = dict(zip(self._input_names, arrays, strict=True))
        name, row_axis, token_axis = self._measure
        rows, length = values[name].shape[row_axis or 0], values[name].shape[token_axis]
        self._head.extend(values, workspace)
        batch = _Batch(values, rows, length, None)
        if not self._masked or hides_nothing([values[mask.name] for mask in self._masks]):
            return batch
        masks = [_by_head(mask, batch, workspace.limit) for mask in self._masks]
        return batch._replace(roles=roles_of(masks, self._wanted(batch)))

    def _wanted(self, batch: _Batch) -> Array:
        """Flags for the tokens whose results are read."""
        wanted = np.full((batch.rows, batch.length), self._demand.everything)
        for choice in self._demand.choices:
            wanted[:, choice.places(batch.length)] = True
        for tokens in self._demand.gates:
            gate = _by_token(tokens, batch)
            wanted |= gate.any(tuple(range(2, gate.ndim)))
        return wanted

    def _layout(self, batches: list[_Batch]) -> _Layout:
        computed, keys = zip(*map(_roles, batches), strict=True)
        leaving = [*map(self._wanted, batches)] if self._picks_exits else [*computed]
        lengths = np.concatenate([[0], *(flags.sum(1) for flags in computed)])
        offsets = lengths.cumsum()[np.r_[True, lengths[1:] > 0]]
        spare = self._backend.spare_tokens(total := int(offsets[-1]))
        lists = [np.r_[offsets, [total + spare] * (1 + -len(offsets) % SEQUENCE_STEP)]]
        for picked in [keys] * self._picks_keys + [leaving] * self._picks_exits:
            parts = [flags[held] for flags, held in zip(picked, computed, strict=True)]
            lists.append(np.concatenate([*parts, np.ones(spare, bool)]).nonzero()[0])
        return _Layout(spare, lists, leaving)

    def _pack(self, tokens: Tokens, batches: list[_Batch], spare: int) -> Array:
        """Spare tokens repeat a real one, since the model might refuse any other."""
        parts = []
        for batch in batches:
            x = _by_token(tokens, batch)
            flat = batch.rows * batch.length, *x.shape[2:]
            parts.append(x.reshape(flat) if batch.roles is None else x[batch.roles.computed])
        if spare:
            parts.append(next(filter(len, parts))[:1].repeat(spare, 0))
        turned = [part.swapaxes(0, tokens.token_axis) for part in parts]
        return concatenate(turned, tokens.token_axis, self._backend.empty)

    def _pack_mask(self, mask: Mask, batches: list[_Batch], spare: int, limit: int) -> Array:
        """As PackedAttention takes it."""
        roles = [*map(_roles, batches)]
        keys = [x.keys if self._picks_keys else x.computed for x in roles]
        held = [x.computed for x in roles] if mask.per_query else keys
        counts = [np.count_nonzero(flags) for flags in held]
        longest = max(1, spare, *(int(flags.sum(1).max(initial=0)) for flags in keys))
        width = 1 << (longest - 1).bit_length() if mask.per_query else 1
        shape = mask.heads, sum(counts) + spare, width
        given = [batch.values[mask.name] for batch in batches]
        _check_size(4 * math.prod(shape), limit, mask.name, given)
        packed, start = np.zeros(shape, np.float32), 0
        for batch, seen, own, count in zip(batches, keys, held, counts, strict=True):
            x = _by_head(mask, batch, limit).swapaxes(0, 1)
            x = np.broadcast_to(x, (mask.heads, batch.rows, x.shape[2], batch.length))
            if not mask.per_query:
                x = x[:, :, 0][:, own, None]
            else:
                x = np.broadcast_to(x, (*x.shape[:2], batch.length, batch.length))[:, own]
                if (seen[:, 1:] > seen[:, :-1]).any():  # some keys must move to the front
                    order = np.argsort(~seen, stable=True)[own.nonzero()[0], :width]
                    x = np.take_along_axis(x, order[None], -1)
            packed[:, start : start + count, : x.shape[2]] = x[..., :width]
            start += count
        return packed if mask.per_query else packed[..., 0]

    def _leave(
        self, batches: list[_Batch], layout: _Layout, made: Sequence[Array], workspace: Any
    ) -> list[list[Array]]:
        for tokens, array in zip(self._exits, made, strict=True):
            _unpack(tokens, array, batches, layout.leaving, workspace.limit)
        for batch in batches:
            self._tail.extend(batch.values, workspace)
        return [[batch.values[name] for name in self._output_names] for batch in batches]


class _Apart:
    """A piece that runs once for each length."""

    def __init__(self, graph: ir.Graph, backend: Backend) -> None:
        self._reads = [str(value.name) for value in graph.inputs]
        self._writes = [str(value.name) for value in graph.outputs]
        self._program = backend.compile(graph) if self._writes else None
        self.steps = self._program.steps if self._program else []

    def extend(self, values: dict[str, Array], workspace: Any) -> None:
        if self._program is not None:
            made = self._program.run([values[name] for name in self._reads], workspace)
            values.update(zip(self._writes, made, strict=True))


def _roles(batch: _Batch) -> Roles:
    return batch.roles or Roles(*np.ones((2, batch.rows, batch.length), bool))


def _by_row(array: Array, row_axis: int | None, rows: int) -> Array:
    """What each row would have given alone, along a new first axis."""
    if row_axis is None:
        return np.broadcast_to(array, (rows, *array.shape))
    return array[None].swapaxes(0, row_axis + 1)


def _by_token(tokens: Tokens, batch: _Batch) -> Array:
    x = _by_row(batch.values[tokens.name], tokens.row_axis, batch.rows)
    return x.swapaxes(1, tokens.token_axis + 1)


def _by_head(mask: Mask, batch: _Batch, limit: int) -> Array:
    """A mask as [rows, heads, queries, keys]."""
    array = batch.values[mask.name]
    _check_mask(mask, array, batch.length)
    x = _by_row(array, mask.row_axis, batch.rows)
    _check_size(x.nbytes, limit, mask.name, [array])
    return x.reshape(batch.rows, *(1, 1, 1, *x.shape[1:])[-3:])


def _lone_mask(mask: Mask, array: Array, length: int) -> Array:
    _check_mask(mask, array, length)
    x = array.reshape((1, 1, 1, *array.shape)[-3:])
    shape = mask.heads, length if mask.per_query else 1, length
    x = x if x.shape == shape else np.broadcast_to(x, shape)
    return x if mask.per_query else x[:, 0]


def _check_mask(mask: Mask, array: Array, length: int) -> None:
    if not {*array.shape[-1 - mask.per_query :]} <= {1, length}:
        reason = ValueError(f"There are {length} tokens")
        raise rejection(f"the attention mask {mask.name!r}", [array], reason)


def _check_size(size: int, limit: int, name: str, given: list[Array]) -> None:
    if size > limit:
        reason = f"A result needs over {size:,} bytes; the limit is {limit:,}"
        raise rejection(f"the tensor {name!r}", given, MemoryError(reason))


def _unpack(
    tokens: Tokens, array: Array, batches: list[_Batch], leaving: list[Array], limit: int
) -> None:
    """The tokens that the body left out are zeros, which nothing reads or which are right."""
    assert tokens.row_axis is not None
    array, start = array.swapaxes(0, tokens.token_axis), 0
    for batch, flags in zip(batches, leaving, strict=True):
        own = array[start : (start := start + np.count_nonzero(flags))]
        shape = *flags.shape, *array.shape[1:]
        if len(own) == flags.size:
            x = own.reshape(shape)
        else:
            _check_size(math.prod(shape) * array.itemsize, limit, tokens.name, [own])
            x = np.zeros(shape, array.dtype)
            x[flags] = own
        x = x.swapaxes(1, tokens.token_axis + 1).swapaxes(0, tokens.row_axis + 1)[0]
        batch.values[tokens.name] = x.copy() if batches[1:] else np.ascontiguousarray(x)
