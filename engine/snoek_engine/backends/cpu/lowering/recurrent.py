"""LSTM, GRU and RNN of the usual kinds: constant weights, usual activations, no clipping."""

from typing import NamedTuple

import numpy as np
import onnx_ir as ir

from snoek_engine.backends.cpu.calls import Epilogue, Matrix
from snoek_engine.backends.cpu.calls.recurrent import Cell, Recur
from snoek_engine.backends.cpu.lowering.products import add_dense, even_block
from snoek_engine.backends.cpu.lowering.registry import lowers
from snoek_engine.backends.cpu.memory import Stored, Weights
from snoek_engine.backends.cpu.tape import Tape
from snoek_engine.backends.cpu.target import ROWS
from snoek_engine.backends.planned.lowering import Lowered
from snoek_engine.backends.planned.views import View
from snoek_engine.operators import Array, attributes
from snoek_engine.program import constant
from snoek_engine.rewrites.editing import inputs

DIRECTIONS = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}
GATES = {"LSTM": 4, "GRU": 3, "RNN": 1}
# By operator and activations. The first of each is its default.
CELLS: dict[str, dict[tuple[str, ...], Cell]] = {
    "LSTM": {("Sigmoid", "Tanh", "Tanh"): Cell.LSTM},
    "GRU": {("Sigmoid", "Tanh"): Cell.GRU},
    "RNN": {("Tanh",): Cell.TANH, ("Relu",): Cell.RELU},
}
ROW_BLOCK = 8 * ROWS
GATE_WORK = 64  # the multiply-adds that take about as long as one activation


class _Layer(NamedTuple):
    inward: Stored
    bias: Stored
    recurrent: Stored
    last: Stored
    last_bias: Stored


def _cell(node: ir.Node, ways: int) -> Cell | None:
    given = attributes(node)
    if given["clip"] is not None or given.get("input_forget") or inputs(node, 8)[7]:
        return None
    for names, cell in CELLS[node.op_type].items():
        if tuple(given["activations"]) in ((), names * ways):
            return Cell.GRU_RESET_AFTER if given.get("linear_before_reset") else cell
    return None


def _layer(cell: Cell, w: Array, r: Array, b: Array, weights: Weights) -> _Layer:
    (inward, recalled), nothing = b.reshape(2, -1), weights.store(None)
    last = len(r) - r.shape[1] if cell in (Cell.GRU, Cell.GRU_RESET_AFTER) else len(r)
    added = np.arange(len(r)) < (last if cell == Cell.GRU_RESET_AFTER else len(r))
    return _Layer(
        weights.pack_matrix(w.T),
        weights.store(inward + np.where(added, recalled, 0)),
        weights.pack_matrix(r[:last].T),
        weights.pack_matrix(r[last:].T) if last < len(r) else nothing,
        weights.store(recalled[last:]) if cell == Cell.GRU_RESET_AFTER else nothing,
    )


@lowers(*GATES, any_type=True)
def recurrent(node: ir.Node, weights: Weights) -> Lowered | None:
    given, (x, *parameters, lengths, initial_h, initial_c, _) = attributes(node), inputs(node, 8)
    (w, r, b), directions = map(constant, parameters), DIRECTIONS[given["direction"]]
    ways, gates, batch_first = len(directions), GATES[node.op_type], given["layout"]
    cell, floats = _cell(node, ways), [x, *parameters, initial_h, initial_c]
    if cell is None or any(value and value.dtype != ir.DataType.FLOAT for value in floats):
        return None
    if w is None or r is None or w.ndim != 3 or r.ndim != 3 or not w.size or not r.size:
        return None
    depth, hidden = w.shape[2], given["hidden_size"] or r.shape[2]
    b = np.zeros((ways, 2 * r.shape[1]), np.float32) if parameters[2] is None else b
    width = gates * hidden
    wanted = (ways, width, depth), (ways, width, hidden), (ways, 2 * width)
    if b is None or (w.shape, r.shape, b.shape) != wanted:
        return None
    layers = [_layer(cell, w[way], r[way], b[way], weights) for way in range(ways)]
    count = len(node.outputs)

    def by_time(view: View) -> View:
        return view.transpose((1, 0, 2)) if batch_first else view

    def plan(tape: Tape, x: View, lengths: View | None, *initial: View | None) -> list[View]:
        if any(view and view.ndim != 3 for view in (x, *initial)):
            raise ValueError("the input and the states need three axes")
        x, initial = by_time(x), tuple(view and by_time(view) for view in initial)
        (steps, batch, features), zero = x.shape, tape.constant(np.zeros((), np.float32))
        if features != depth or any(v and v.shape != (ways, batch, hidden) for v in initial):
            raise ValueError("the sizes differ")
        if lengths and (lengths.shape != (batch,) or lengths.dtype != np.int32):
            raise ValueError("each row needs a length")
        ends = 0 if lengths is None else tape.dense(lengths).address
        states = [tape.copy(v or zero, tape.new((ways, batch, hidden))) for v in initial]
        # Results keep the order that the input's rows lie in, so that neither is transposed.
        order = (1, 0, 2) if x.strides[0] < x.strides[1] else (0, 1, 2)
        driven = tape.new((steps, batch, width), order)
        y = tape.new((steps, batch, ways, hidden), (*order, 3))
        block = even_block(batch, ROW_BLOCK, tape.threads)
        for way, layer in enumerate(layers):
            rows, sums = x.transpose(order), driven.transpose(order)
            add_dense(tape, rows, layer.inward.address, sums, Epilogue(layer.bias.address))
            h, c, *_ = (*(state.part(0, way, 1).address for state in states), 0)
            call = Recur(
                cell,
                Matrix(driven.address, *driven.strides[:2]),
                Matrix(y.part(2, way, 1).address, *y.strides[:2]),
                *(layer.recurrent.address, layer.last.address, layer.last_bias.address, h, c, ends),
                *(steps, batch, block, hidden, directions[way]),
            )
            work = driven.size * (hidden + GATE_WORK) if batch > 1 else 0
            tape.add(call, -(-batch // block), work=work, scratch=block * width)
        y = y.transpose((1, 0, 2, 3) if batch_first else (0, 2, 1, 3))
        return [y, *map(by_time, states)][:count]

    return Lowered(plan, [x, lengths, initial_h, initial_c][: 4 if cell == Cell.LSTM else 3])
