"""Makes a built-in function of a plan. The Python around a small model would take most of its time.

The function takes only the very form of inputs that it was made from, which has passed every check.
"""

import ctypes
from collections.abc import Sequence
from functools import cache

import numpy as np

from snoek_engine.backends.cpu.calls import shortcut as calls
from snoek_engine.backends.cpu.calls.player import Play
from snoek_engine.backends.cpu.library import library
from snoek_engine.operators import Array
from snoek_engine.operators.limits import keep_for_good, numpy_api
from snoek_engine.program import Names, Shortcut, no_shortcut

NEW_FROM_DESCR, EQUIV_TYPES = 94, 182  # places in numpy's C API
METH_FASTCALL = 0x80

_new_function = ctypes.PYFUNCTYPE(
    ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p
)(("PyCFunction_NewEx", ctypes.pythonapi))


class _Record(int):
    """The address of a `calls.Shortcut`."""

    keep: object  # whatever it points into


def shortcut(
    names: Names,
    given: Sequence[Array],
    is_size: Sequence[bool],
    places: dict[int, Array],
    outputs: Sequence[Array],
    play: bytes,
    keep: object,
) -> Shortcut:
    """`places` are the inputs in the arena, by position. The key to sample with comes last."""
    if any(x.dtype.hasobject for x in (*given, *outputs)):
        return no_shortcut
    ports, arrays = [], []
    for position, name in enumerate(names.inputs):
        x, place = given[position], places.get(position)
        like = x.copy() if is_size[position] else place
        if like is None:
            like = np.broadcast_to(np.zeros((), x.dtype), x.shape)
        where = (0, 0) if place is None else (place.ctypes.data, place.nbytes)
        ports.append(calls.Port(id(name), id(like), *where, is_size[position] * x.nbytes))
        arrays.append(like)
    for name, output in zip(names.outputs, outputs, strict=True):
        arrays.append(y := np.asarray(output, order="C"))
        ports.append(calls.Port(id(name), id(y), y.ctypes.data, y.nbytes, 0))
    key = places.get(len(names.inputs))
    table, arguments = np.array(ports, np.int64), np.frombuffer(play, np.uint8)
    python, *fields = calls.Shortcut(
        _python(),
        *(table.ctypes.data, len(names.inputs), len(names.outputs)),
        *(0 if key is None else key.ctypes.data, library().address(Play), arguments.ctypes.data),
    )
    words = np.array([*python, *fields], np.int64)
    record = _Record(words.ctypes.data)
    record.keep = words, table, arguments, arrays, names, keep
    function: Shortcut = _new_function(_definition(), record, None)
    return function


@cache
def _python() -> calls.Python:
    objects, api = map(id, (None, dict, np.ndarray)), numpy_api()
    return calls.Python._make(
        [object.__basicsize__, *objects, api[EQUIV_TYPES], api[NEW_FROM_DESCR]]
    )


@cache
def _definition() -> int:
    """A PyMethodDef: a name, the code, how it is called, and no docstring."""
    name = keep_for_good(ctypes.create_string_buffer(b"shortcut"))
    fields = ctypes.addressof(name), library().address(calls.Shortcut), METH_FASTCALL, 0
    return ctypes.addressof(keep_for_good((ctypes.c_int64 * 4)(*fields)))
