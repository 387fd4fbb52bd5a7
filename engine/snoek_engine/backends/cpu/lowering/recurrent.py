"""LSTMs of the usual kind: constant weights, default activations, sequences of one length."""

import numpy as np
import onnx_ir as ir

from snoek_engine.backends.cpu.calls import Epilogue
from snoek_engine.backends.cpu.calls.recurrent import Lstm
from snoek_engine.backends.cpu.lowering.products import add_dense
from snoek_engine.backends.cpu.lowering.registry import lowers
from snoek_engine.backends.cpu.memory import Weights
from snoek_engine.backends.cpu.tape import Tape
from snoek_engine.backends.planned.lowering import Lowered
from snoek_engine.backends.planned.views import View
from snoek_engine.operators import attributes
from snoek_engine.program import constant
from snoek_engine.rewrites.editing import inputs

DIRECTIONS = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}


@lowers("LSTM")
def lstm(node: ir.Node, weights: Weights) -> Lowered | None:
    given, (x, *parameters, lengths, initial_h, initial_c, peepholes) = (
        attributes(node),
        inputs(node, 8),
    )
    (w, r, b), directions = map(constant, parameters), DIRECTIONS[given["direction"]]
    unusual = lengths or peepholes or given["input_forget"] or given["layout"]
    usual_gates = list(given["activations"]) in ([], ["Sigmoid", "Tanh", "Tanh"] * len(directions))
    if w is None or r is None or unusual or not usual_gates or given["clip"] is not None:
        return None
    if w.ndim != 3 or r.ndim != 3 or not w.size or not r.size:
        return None
    ways, depth, hidden = len(directions), w.shape[2], given["hidden_size"] or r.shape[2]
    b = np.zeros((ways, 8 * r.shape[2]), np.float32) if parameters[2] is None else b
    wanted = (ways, 4 * hidden, depth), (ways, 4 * hidden, hidden), (ways, 8 * hidden)
    if b is None or (w.shape, r.shape, b.shape) != wanted:
        return None
    layers = [
        (weights.pack_matrix(w[way].T), weights.pack_matrix(r[way].T), weights.store(bias))
        for way, bias in enumerate(b.reshape(ways, 2, -1).sum(1))
    ]
    count = len(node.outputs)

    def plan(tape: Tape, x: View, *initial: View | None) -> list[View]:
        steps, batch, width = x.shape
        state = ways, batch, hidden
        if width != depth or any(view and view.shape != state for view in initial):
            raise ValueError("the sizes differ")
        zero = tape.constant(np.zeros((), np.float32))
        last, cells = (tape.copy(view or zero, tape.new(state)) for view in initial)
        y, driven = tape.new((steps, *state)), tape.new((steps, batch, 4 * hidden))
        for way, (inward, recurrent, bias) in enumerate(layers):
            add_dense(tape, x, inward.address, driven, Epilogue(bias.address))
            out, h, c = y.part(1, way, 1), last.part(0, way, 1), cells.part(0, way, 1)
            addresses = driven.address, recurrent.address, h.address, c.address, out.address
            call = Lstm(*addresses, y.strides[0], steps, batch, hidden, directions[way])
            tape.add(call, scratch=4 * batch * hidden)
            final = out.part(0, 0 if directions[way] else steps - 1, 1)
            tape.copy(final.with_axes(h.shape, final.strides[1:]), h)
        return [y, last, cells][:count]

    return Lowered(plan, [x, initial_h, initial_c])
