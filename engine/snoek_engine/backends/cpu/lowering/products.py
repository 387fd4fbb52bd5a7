"""Dense layers, products of two variable operands, and attention."""

from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any

import numpy as np
import onnx_ir as ir

from snoek_engine.backends.cpu.calls import Arithmetic, Epilogue, Matrix, Nest
from snoek_engine.backends.cpu.calls.product import BatchedProduct, Matrices, Patches, Product
from snoek_engine.backends.cpu.calls.rows import Attention, PackedAttention
from snoek_engine.backends.cpu.lowering.elementwise import activate, combine, encode
from snoek_engine.backends.cpu.lowering.registry import lowers
from snoek_engine.backends.cpu.memory import Weights, unpacked
from snoek_engine.backends.cpu.tape import Tape
from snoek_engine.backends.cpu.target import PANEL, ROWS, STRIP
from snoek_engine.backends.planned import products
from snoek_engine.backends.planned.arena import rounded_up
from snoek_engine.backends.planned.lowering import Lowered
from snoek_engine.backends.planned.movement import reshaped
from snoek_engine.backends.planned.views import Shape, View, loops
from snoek_engine.operators import attributes
from snoek_engine.program import constant
from snoek_engine.rewrites.editing import inputs

# The weights that a chunk reads, and the next chunk's, stay in the smallest L2 of today (512 KiB).
BLOCK_BYTES = 96 * 1024
ROW_BLOCK = 40 * ROWS
QUERY_BLOCK = 4 * ROWS
TYPICAL_LENGTH = 128  # of packed sequences, whose lengths a plan does not know


@lru_cache(1024)
def even_block(count: int, most: int, threads: int = 1) -> int:
    """The size of the fewest equal blocks, none larger than `most`, that threads share evenly."""
    return -(-count // rounded_up(-(-count // max(most, 1)), threads))


def panel_block(depth: int, columns: int, threads: int = 1) -> int:
    return even_block(-(-columns // PANEL), BLOCK_BYTES // (4 * PANEL * depth), threads)


def add_product(
    tape: Tape, m: Matrices, rows: int, groups: int = 1, *, repairs: bool = False
) -> None:
    depth = m.depth * m.patches.taps_y * m.patches.taps_x
    # Threads divide the larger operand, and each reads all of the other.
    down, across = (tape.threads, 1) if rows > m.columns or rows > ROW_BLOCK else (1, tape.threads)
    row_block = rounded_up(even_block(rows, ROW_BLOCK, down), ROWS)
    panels = panel_block(depth, m.columns, across)
    chunks = groups * -(-rows // row_block) * -(-m.columns // (panels * PANEL))
    # A few rows take as long as a whole tile, because they wait for the weights.
    work = 0 if repairs else groups * max(rows, ROWS) * depth * m.columns
    tape.add(Product(m, rows, m.depth, row_block, panels), chunks, work=work, repairs=repairs)


def add_dense(tape: Tape, x: View, packed: int, out: View, epilogue: Epilogue) -> None:
    depth, columns = x.shape[-1], out.shape[-1]
    rows = x.size // depth
    a = tape.dense_rows(reshaped(tape, x, (rows, depth)))
    operands = a.address, Patches(1, rows, 0, 0, a.strides[0]), packed, depth, columns
    add_product(tape, Matrices(*operands, out.address, columns, epilogue), rows)


class Finisher:
    """What follows a layer's sums: its bias, residual and activation."""

    def __init__(self, node: ir.Node, weights: Weights) -> None:
        self._bias = weights.store(constant(node.inputs[2]))
        self._activation = encode(attributes(node)["activation"])

    def __call__(
        self,
        tape: Tape,
        out: View,
        order: Shape | None,
        residual: View | None,
        compute: Callable[[Epilogue], None],
    ) -> View:
        if residual is None or residual.shape == out.shape:
            address = 0 if residual is None else tape.dense(residual, order).address
            compute(Epilogue(self._bias.address, address, self._activation))
            return out
        compute(Epilogue(self._bias.address))
        return activate(self._activation, tape, combine(Arithmetic.ADD, tape, out, residual))


@lowers("Dense")
def dense(node: ir.Node, weights: Weights) -> Lowered:
    matrix = inputs(node)[1].const_value.numpy()
    depth, columns = matrix.shape
    packed, finish = weights.pack_matrix(matrix), Finisher(node, weights)
    weights.can_rebuild(inputs(node)[1], partial(unpacked, packed, columns))

    def plan(tape: Tape, x: View, residual: View | None) -> View:
        if x.shape[-1:] != (depth,):
            raise ValueError("the depths differ")
        out = tape.new((*x.shape[:-1], columns))
        compute = partial(add_dense, tape, x, packed.address, out)
        return finish(tape, out, None, residual, compute)

    return Lowered(plan, [node.inputs[0], node.inputs[3]])


def _matrix(x: View) -> Matrix:
    """The last two axes."""
    return Matrix(x.address, *x.strides[-2:])


def _batch_loops(tape: Tape, batch: Shape, *operands: View) -> tuple[Nest, int]:
    return tape.nest(loops(batch, *products.batch_strides(batch, *operands)))


@lowers("MatMul")
def matmul(node: ir.Node, weights: Weights) -> Lowered:
    def record(tape: Tape, a: View, b: View, out: View) -> None:
        a, (rows, depth), columns = tape.dense_rows(a), a.shape[-2:], b.shape[-1]
        nest, pairs = _batch_loops(tape, out.shape[:-2], a, b, out)
        panels, matrices = panel_block(depth, columns), (_matrix(a), _matrix(b), _matrix(out))
        tape.add(
            BatchedProduct(*matrices, nest, rows, depth, columns, panels),
            pairs * -(-columns // (panels * PANEL)),
            work=out.size * depth,
            scratch=panels * PANEL * depth,
        )

    return Lowered(partial(products.matmul, record), node.inputs)


def _attention(
    tape: Tape, given: dict[str, Any], query: View, key: View, value: View, mask: View | None
) -> tuple[View, Attention, int, int]:
    """The output, the call, its chunks and its scratch."""
    out = products.attention_result(tape, query, key, value, mask)
    (queries, depth), (keys, value_depth) = query.shape[-2:], value.shape[-2:]
    query, batch = tape.dense_rows(query), out.shape[:-2]
    if mask is None:
        mask = View(None, 0, (1, 1), (0, 0), query.dtype)
    elif mask.strides[-1:] not in ((), (0,)):
        mask = tape.dense_rows(mask)
    mask = mask.broadcast((*batch, queries, keys))
    nest, heads = _batch_loops(tape, batch, query, key, value, mask, out)
    matrices = _matrix(query), _matrix(key), _matrix(value), _matrix(mask), _matrix(out)
    sizes = queries, keys, depth, value_depth, even_block(queries, QUERY_BLOCK)
    call = Attention(*matrices, nest, *sizes, given["scale"], given["zero_nan"])
    scratch = (
        rounded_up(keys, PANEL) * depth
        + rounded_up(value_depth, PANEL) * keys
        + rounded_up(keys, STRIP) * QUERY_BLOCK
    )
    return out, call, heads, scratch


@lowers("FusedAttention")
def attention(node: ir.Node, weights: Weights) -> Lowered:
    given = attributes(node)

    def plan(tape: Tape, query: View, key: View, value: View, mask: View | None) -> View:
        out, call, heads, scratch = _attention(tape, given, query, key, value, mask)
        work = heads * call.queries * call.keys * (call.depth + call.value_depth)
        tape.add(call, heads, work=work, scratch=scratch)
        return out

    return Lowered(plan, node.inputs)


@lowers("PackedAttention", any_type=True)
def packed_attention(node: ir.Node, weights: Weights) -> Lowered | None:
    given = attributes(node)

    def plan(
        tape: Tape, query: View, key: View, value: View, mask: View | None, offsets: View
    ) -> View:
        tokens = longest = query.shape[2]
        if value.shape[2] != tokens or offsets.ndim != 1 or offsets.dtype != np.int64:
            raise ValueError("the tokens differ, or the offsets are no list")
        if mask is not None:
            mask = tape.dense(mask)
            if mask.ndim > 3 or mask.shape[1] != tokens:
                raise ValueError("the mask is for other tokens")
            strides: Shape = (mask.strides[0], 0, 1)
            if mask.ndim == 3:
                strides, longest = mask.strides, mask.shape[2]
            mask = mask.with_axes((mask.shape[0], tokens, tokens), strides)
        out, whole, heads, scratch = _attention(tape, given, query, key, value, mask)
        call = PackedAttention(whole, tape.dense(offsets).address, offsets.size - 1, longest)
        tape.add(call, heads, work=out.size * min(tokens, TYPICAL_LENGTH), scratch=scratch)
        return out

    floats = all(x is None or x.dtype == ir.DataType.FLOAT for x in node.inputs[:4])
    return Lowered(plan, node.inputs) if floats else None
