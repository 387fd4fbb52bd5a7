"""Bounds on what a request can make an operator allocate, and on how long it can make one loop.

Operators run in a context whose numpy allocator refuses any block over the limit. That covers
every result and every temporary, with no rule for each operator to get wrong.
"""

import ctypes
import math
from collections.abc import Callable, Iterable
from contextvars import Context, ContextVar
from dataclasses import dataclass
from functools import cache
from typing import Any, TypeVar

import llvmlite.binding as llvm
import numpy as np

Result = TypeVar("Result")

SET_HANDLER, DEFAULT_HANDLER = 304, 306  # places in numpy's C API, which its ABI fixes
OBJECT_BYTES = 128  # about what Python spends on a view or a short string in a list

# Native, because numpy allocates at moments when no Python may run. The context is the limit.
GUARDS = """
define ptr @guarded_malloc(i64 %limit, i64 %size) {{
  %fits = icmp ule i64 %size, %limit
  br i1 %fits, label %allocate, label %refuse
allocate:
  %block = call ptr inttoptr (i64 {malloc} to ptr)(ptr null, i64 %size)
  ret ptr %block
refuse:
  ret ptr null
}}
define ptr @guarded_calloc(i64 %limit, i64 %count, i64 %each) {{
  %size = mul i64 %count, %each
  %fits = icmp ule i64 %size, %limit
  br i1 %fits, label %allocate, label %refuse
allocate:
  %block = call ptr inttoptr (i64 {calloc} to ptr)(ptr null, i64 %count, i64 %each)
  ret ptr %block
refuse:
  ret ptr null
}}
"""


class _Handler(ctypes.Structure):
    """numpy's PyDataMem_Handler."""

    _fields_ = (
        ("name", ctypes.c_char * 127),
        ("version", ctypes.c_uint8),
        *((name, ctypes.c_uint64) for name in ("context", "malloc", "calloc", "realloc", "free")),
    )


@dataclass
class _Iterations:
    limit: int
    done: int = 0


_bytes: ContextVar[int] = ContextVar("bytes")
_iterations: ContextVar[_Iterations] = ContextVar("iterations")


def limited(limit: int, function: Callable[..., Result], /, *operands: Any) -> Result:
    """Call with floating-point warnings off, and MemoryError for any array over `limit` bytes."""
    if _bytes.get(None) == limit:  # in the body of a loop, whose count goes on
        return function(*operands)
    return _context(limit).copy().run(function, *operands)


def check_size(size: int) -> None:
    """For memory that numpy does not allocate at once: views, strings and lists of arrays."""
    if size > _bytes.get(size):
        raise MemoryError


def check_operands(arrays: Iterable[Any]) -> None:
    """An empty tensor costs a request nothing, yet numpy may loop over its other axes."""
    for x in arrays:
        if x is not None and not x.nbytes:
            check_size(math.prod(filter(None, x.shape)) * 8)


def start_counting(limit: int) -> None:
    """Loops inside a loop draw on the outer one's count, or nesting would multiply the limit."""
    if _iterations.get(None) is None:
        _iterations.set(_Iterations(limit))


def count_iterations(count: int = 1) -> None:
    iterations = _iterations.get()
    iterations.done += count
    if iterations.done > iterations.limit:
        raise ValueError(f"A loop needs more iterations than the limit of {iterations.limit:,}")


@cache
def _context(limit: int) -> Context:
    handler, guards = _Handler.from_buffer_copy(_default_handler()), _guards()
    handler.context = min(limit, 2**63)
    handler.malloc = guards.get_function_address("guarded_malloc")
    handler.calloc = guards.get_function_address("guarded_calloc")
    kinds = ctypes.py_object, ctypes.c_void_p, ctypes.c_char_p, ctypes.c_void_p
    new_capsule = ctypes.PYFUNCTYPE(*kinds)(("PyCapsule_New", ctypes.pythonapi))
    set_handler = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.py_object)(numpy_api()[SET_HANDLER])
    keep_for_good(handler)
    context = Context()
    context.run(set_handler, new_capsule(ctypes.addressof(handler), _CAPSULE_NAME, None))
    context.run(np.seterr, all="ignore")
    context.run(_bytes.set, limit)
    return context


@cache
def _guards() -> Any:
    default = _default_handler()
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    module = llvm.parse_assembly(GUARDS.format(malloc=default.malloc, calloc=default.calloc))
    machine = llvm.Target.from_triple(llvm.get_process_triple()).create_target_machine()
    engine = llvm.create_mcjit_compiler(module, machine)
    engine.finalize_object()
    return keep_for_good(engine)


def numpy_api() -> Any:
    table = _pointer_in(np._core._multiarray_umath._ARRAY_API, None)  # type: ignore[attr-defined]
    return ctypes.cast(table, ctypes.POINTER(ctypes.c_void_p))


def _default_handler() -> _Handler:
    capsule = ctypes.py_object.from_address(numpy_api()[DEFAULT_HANDLER]).value
    return _Handler.from_address(_pointer_in(capsule, _CAPSULE_NAME))


def _pointer_in(capsule: object, name: bytes | None) -> int:
    prototype = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    return prototype(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, name)


def keep_for_good(thing: Result) -> Result:
    """An array is freed through its handler, which can be after modules are torn down at exit."""
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(thing))
    return thing


_CAPSULE_NAME = keep_for_good(b"mem_handler")
