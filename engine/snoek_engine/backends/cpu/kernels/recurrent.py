"""The loop over time of an LSTM."""

from snoek_engine.backends.cpu.calls import Matrix, Status
from snoek_engine.backends.cpu.calls.recurrent import Lstm
from snoek_engine.backends.cpu.kernels.language import inline
from snoek_engine.backends.cpu.kernels.memory import at
from snoek_engine.backends.cpu.kernels.product import multiply_plain
from snoek_engine.backends.cpu.kernels.simd import Vec, load, store_first
from snoek_engine.backends.cpu.kernels.vector_math import sigmoid, tanh
from snoek_engine.backends.cpu.target import LANES


@inline
def _gate(driven: int, recalled: int, index: int) -> Vec:
    return load(driven, index, LANES) + load(recalled, index, LANES)


def lstm(p: Lstm, chunk: int, scratch: int) -> int:
    """Scratch holds what the hidden state adds to the gates, which lie in ONNX's order: i o f c."""
    size, hidden = p.hidden, p.initial
    for step in range(p.steps):
        time = p.steps - 1 - step if p.backwards else step
        recalled = Matrix(scratch, 4 * size, 1)
        multiply_plain(Matrix(hidden, size, 1), p.weights, recalled, p.batch, size, 4 * size)
        driven, hidden = at(p.driven, time * p.batch * 4 * size), at(p.out, time * p.out_stride)
        for row in range(p.batch):
            for i in range(0, size, LANES):
                gates, index = row * 4 * size + i, row * size + i
                new = sigmoid(_gate(driven, scratch, gates)) * tanh(
                    _gate(driven, scratch, gates + 3 * size)
                )
                kept = sigmoid(_gate(driven, scratch, gates + 2 * size)) * load(
                    p.cells, index, LANES
                )
                store_first(p.cells, index, kept + new, size - i)
                shown = sigmoid(_gate(driven, scratch, gates + size))
                store_first(hidden, index, shown * tanh(kept + new), size - i)
    return Status.OK
