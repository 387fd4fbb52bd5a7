"""Matrix products."""

from snoek_engine.operators.arguments import Flag, like, widened
from snoek_engine.operators.registry import Array, namespace, operator


def check_inner_sizes(a: Array, b: Array) -> None:
    if not a.ndim or not b.ndim or a.shape[-1] != b.shape[-min(2, b.ndim)]:
        raise ValueError(
            "a matrix product needs equal inner sizes, "
            f"got shapes {list(a.shape)} and {list(b.shape)}"
        )


@operator("MatMul")
def matmul(a: Array, b: Array, /) -> Array:
    check_inner_sizes(a, b)
    return like(widened(a) @ widened(b), a)


@operator("Gemm")
def gemm(
    a: Array,
    b: Array,
    c: Array | None = None,
    /,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    trans_a: Flag = 0,
    trans_b: Flag = 0,
) -> Array:
    if b.ndim != 2:
        raise ValueError(f"B must be a matrix, got shape {list(b.shape)}")
    y = matmul(widened(a.swapaxes(-1, -2) if trans_a and a.ndim > 1 else a), b.T if trans_b else b)
    if alpha != 1:
        y = alpha * y
    if c is not None and beta != 0:
        y = y + namespace(a).broadcast_to(c if beta == 1 else beta * c, y.shape)
    return like(y, a)


@operator("Einsum")
def einsum(first: Array, /, *rest: Array, equation: str) -> Array:
    operands = map(widened, (first, *rest))
    return like(namespace(first).einsum(equation.replace(" ", ""), *operands, optimize=True), first)
