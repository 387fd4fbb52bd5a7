"""Products through cuBLASLt. CuPy's own matmul has no epilogues, and cannot be put in a graph.

The library's matrices are column-major, so it is asked for the transpose: b' a'.
"""

import math
import weakref
from collections.abc import Callable
from functools import cache, lru_cache, partial
from typing import Any, NamedTuple

import numpy as np
from nvmath import CudaDataType
from nvmath.bindings import cublasLt as lt  # noqa: N813
from nvmath.bindings.cublas import ComputeType

from snoek_engine.backends.cuda.calls import Product
from snoek_engine.backends.cuda.runtime.gpu import Lane, Prepared
from snoek_engine.backends.cuda.weights import ALIGNMENT
from snoek_engine.backends.planned.arena import NoKernel
from snoek_engine.backends.planned.views import View

MOST_SCRATCH = 16 * 2**20
KEPT = 4096
LibraryError: type[Exception] = lt.cuBLASLtError
FLOAT = CudaDataType.CUDA_R_32F
_FACTORS = np.array([0, 1], np.float32)
_ZERO, _ONE = _FACTORS.ctypes.data, _FACTORS[1:].ctypes.data


class _Owned:
    """A descriptor of the library, with its attributes."""

    def __init__(self, kind: str, arguments: tuple[Any, ...], settings: dict[Any, int]) -> None:
        self.pointer: int = getattr(lt, f"{kind}_create")(*arguments)
        weakref.finalize(self, getattr(lt, f"{kind}_destroy"), self.pointer)
        for name, setting in settings.items():
            value = np.array(setting, getattr(lt, f"get_{kind}_attribute_dtype")(name))
            getattr(lt, f"{kind}_set_attribute")(
                self.pointer, name, value.ctypes.data, value.nbytes
            )


class _Matrices(NamedTuple):
    count: int  # type: ignore[assignment]
    step: int
    rows: int
    columns: int
    pitch: int
    transposed: bool
    alignment: int

    @classmethod
    def of(cls, x: View, *beside: View | None) -> "_Matrices":
        (count, rows, columns), (step, down, over) = x.shape, x.strides
        shape = (columns, rows, down) if over == 1 else (rows, columns, over)
        addresses = (y.address for y in (x, *beside) if y is not None)
        step = step if count > 1 else 0
        return cls(
            count, step, *shape, over != 1, math.gcd(ALIGNMENT, 4 * step, 4 * shape[2], *addresses)
        )

    def layout(self) -> _Owned:
        names = lt.MatrixLayoutAttribute
        batch = {names.BATCH_COUNT: self.count, names.STRIDED_BATCH_OFFSET: self.step}
        return _Owned("matrix_layout", (FLOAT, self.rows, self.columns, self.pitch), batch)


class _Operation(NamedTuple):
    fast: bool
    transposed: tuple[bool, bool]
    biased: bool
    relu: bool  # the library's lets NaN through


@lru_cache(KEPT)
def _described(operation: _Operation, bias: int) -> _Owned:
    names, (first, second) = lt.MatmulDescAttribute, operation.transposed
    epilogue = "_".join(["RELU"] * operation.relu + ["BIAS"] * operation.biased) or "DEFAULT"
    settings = {names.TRANSA: first, names.TRANSB: second, names.EPILOGUE: lt.Epilogue[epilogue]}
    compute = ComputeType.COMPUTE_32F_FAST_TF32 if operation.fast else ComputeType.COMPUTE_32F
    return _Owned("matmul_desc", (compute, FLOAT), settings | {names.BIAS_POINTER: bias})


@cache
def _handle(gpu: int) -> int:
    return int(lt.create())


@lru_cache(KEPT)
def _method(
    gpu: int, operation: _Operation, b: _Matrices, a: _Matrices, out: _Matrices
) -> tuple[list[_Owned], Any]:
    """The three layouts, and the library's first choice of algorithm."""
    layouts, names = [x.layout() for x in (b, a, out)], lt.MatmulPreferenceAttribute
    wishes = {
        names[f"MIN_ALIGNMENT_{letter}_BYTES"]: x.alignment
        for letter, x in zip("ABCD", (b, a, out, out), strict=True)
    }
    preference = _Owned("matmul_preference", (), wishes | {names.MAX_WORKSPACE_BYTES: MOST_SCRATCH})
    described = _described(operation, ALIGNMENT * operation.biased)  # only its alignment is read
    pointers = (x.pointer for x in (described, *layouts, layouts[2], preference))
    best, found = lt.MatmulHeuristicResult(1), np.zeros(1, np.int32)
    lt.matmul_algo_get_heuristic(_handle(gpu), *pointers, 1, best.ptr, found.ctypes.data)
    if not found[0]:
        raise NoKernel("cuBLASLt has no algorithm for these shapes")
    return layouts, best


def prepare(call: Product, gpu: int, fast: bool) -> Prepared:
    b, a, out = _Matrices.of(call.b), _Matrices.of(call.a), _Matrices.of(call.out, call.residual)
    operation = _Operation(fast, (b.transposed, a.transposed), call.bias is not None, call.relu)
    layouts, best = _method(gpu, operation, b, a, out)
    scratch = int(best.workspace_size)

    def bind(lane: Lane) -> Callable[[], object]:
        described = _described(operation, lane.address(call.bias))
        first, second, added, result = (
            (lane.address(x), layout.pointer)
            for x, layout in zip(
                (call.b, call.a, call.residual or call.out, call.out),
                (*layouts, layouts[2]),
                strict=True,
            )
        )
        operands = _ONE, *first, *second, _ONE if call.residual else _ZERO, *added, *result
        rest = best.ptr, lane.scratch, scratch, lane.stream.ptr
        return partial(
            _multiply, (described, layouts, best), _handle(gpu), described.pointer, *operands, *rest
        )

    return Prepared(scratch, bind)


def _multiply(kept: object, *arguments: int) -> None:
    """`kept` holds what the arguments point to."""
    lt.matmul(*arguments)
