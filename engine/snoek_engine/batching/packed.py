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
from snoek_engine.program import Program, Run, Steps, rejection

SEQUENCE_STEP = 32  # empty sequences round the count up, so that few plans serve all batches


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
        graphs = [graph for graph in (pieces.head, pieces.body, pieces.tail) if graph.outputs]
        programs = dict(zip(map(id, graphs), backend.compile_all(graphs), strict=True))
        self._head, self._tail = (
            _Apart.of(graph, programs.get(id(graph), Program([], [], [])))
            for graph in (pieces.head, pieces.tail)
        )
        self._backend, self._body = backend, programs[id(pieces.body)]
        self._exit_names = [tokens.name for tokens in self._exits]
        self.steps = [*self._head.program.steps, *self._body.steps, *self._tail.program.steps]
        self.steady = False

    def run(self, inputs: list[Array], workspace: Any) -> list[Array]:
        return self.run_all([inputs], workspace)[0]

    def run_all(self, inputs: Sequence[Sequence[Array]], workspace: Any) -> list[list[Array]]:
        """The model's outputs for each set of its inputs."""
        batches = [self._begin(arrays, workspace, self._head) for arrays in inputs]
        return self._run_batches(batches, workspace)

    def run_in_steps(self, inputs: list[Array], workspace: Any) -> Steps:
        layout = self._layout(batches := [self._begin(inputs, workspace, self._head)])
        given = self._enter(batches, layout, workspace.limit)
        made = yield from self._body.run_in_steps(given, workspace)
        self._leave(batches, layout, made, workspace.limit)
        return self._end(batches[0], workspace, self._tail)

    def for_one_form(self) -> Run:
        """One sentence with no padding is packed already, and too brief a run to sort out."""
        head, tail = self._head.for_one_form(), self._tail.for_one_form()
        body, layout = self._body.for_one_form(), None

        def run(arrays: list[Any], workspace: Any) -> list[Array]:
            nonlocal layout
            values, rows, length, roles = batch = self._begin(arrays, workspace, head)
            if rows != 1 or roles or self._backend.spare_tokens(length):
                return self._run_batches([batch], workspace)[0]
            layout = layout or self._layout([batch])
            given = [values[tokens.name] for tokens in self._entries]
            given += [_lone_mask(mask, values[mask.name], length) for mask in self._masks]
            made = body(given + layout.lists, workspace)
            if self._picks_exits:
                self._leave([batch], layout, made, workspace.limit)
            else:
                values.update(zip(self._exit_names, made, strict=True))
            return self._end(batch, workspace, tail)

        return run

    def _run_batches(self, batches: list[_Batch], workspace: Any) -> list[list[Array]]:
        layout = self._layout(batches)
        made = self._body.run(self._enter(batches, layout, workspace.limit), workspace)
        self._leave(batches, layout, made, workspace.limit)
        return [self._end(batch, workspace, self._tail) for batch in batches]

    def _begin(self, arrays: Sequence[Array], workspace: Any, head: "_Apart") -> _Batch:
        values = dict(zip(self._input_names, arrays, strict=True))
        name, row_axis, token_axis = self._measure
        rows, length = values[name].shape[row_axis or 0], values[name].shape[token_axis]
        head.extend(values, workspace)
        batch = _Batch(values, rows, length, None)
        if not self._masked or hides_nothing([values[mask.name] for mask in self._masks]):
            return batch
        masks = [_by_head(mask, batch, workspace.limit) for mask in self._masks]
        return batch._replace(roles=roles_of(masks, self._wanted(batch)))

    def _enter(self, batches: list[_Batch], layout: _Layout, limit: int) -> list[Array]:
        given = [self._pack(tokens, batches, layout.spare) for tokens in self._entries]
        given += [self._pack_mask(mask, batches, layout.spare, limit) for mask in self._masks]
        return given + layout.lists

    def _leave(
        self, batches: list[_Batch], layout: _Layout, made: Sequence[Array], limit: int
    ) -> None:
        for tokens, array in zip(self._exits, made, strict=True):
            _unpack(tokens, array, batches, layout.leaving, limit)

    def _end(self, batch: _Batch, workspace: Any, tail: "_Apart") -> list[Array]:
        tail.extend(batch.values, workspace)
        return [batch.values[name] for name in self._output_names]

    def _wanted(self, batch: _Batch) -> Array:
        """Flags for the tokens whose results are read."""
        wanted = np.full((batch.rows, batch.length), self._demand.everything)
        for choice in self._demand.choices:
            wanted[:, choice.places(batch.length)] = True
        for tokens in self._demand.gates:
            gate = _by_token(tokens, batch)
            wanted |= gate.any(tuple(range(2, gate.ndim)))
        if not wanted.any():  # a Reshape to -1 would fail on a body with no tokens
            wanted[:1, :1] = True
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
        counts = [int(flags.sum()) for flags in held]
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


class _Apart(NamedTuple):
    """A piece that runs once for each length."""

    reads: list[str]
    writes: list[str]
    program: Program
    run: Run

    @classmethod
    def of(cls, graph: ir.Graph, program: Program) -> "_Apart":
        reads, writes = ([str(x.name) for x in values] for values in (graph.inputs, graph.outputs))
        return cls(reads, writes, program, program.run)

    def for_one_form(self) -> "_Apart":
        return self._replace(run=self.program.for_one_form())

    def extend(self, values: dict[str, Array], workspace: Any) -> None:
        if self.writes:
            made = self.run([values[name] for name in self.reads], workspace)
            values.update(zip(self.writes, made, strict=True))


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
        own = array[start : (start := start + int(flags.sum()))]
        shape = *flags.shape, *array.shape[1:]
        if len(own) == flags.size:
            x = own.reshape(shape)
        else:
            _check_size(math.prod(shape) * array.itemsize, limit, tokens.name, [own])
            x = np.zeros(shape, array.dtype)
            x[flags] = own
        x = x.swapaxes(1, tokens.token_axis + 1).swapaxes(0, tokens.row_axis + 1)[0]
        batch.values[tokens.name] = x.copy() if batches[1:] else np.ascontiguousarray(x)
