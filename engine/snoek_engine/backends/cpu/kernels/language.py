"""How kernels, their helpers and the instructions below them are declared to numba."""

import inspect
from collections.abc import Callable
from typing import Any, TypeVar, cast, get_type_hints

from numba import types
from numba.extending import lower_builtin, register_jitable, type_callable

from snoek_engine.backends.cpu.calls import ARENA, Address

Function = TypeVar("Function", bound=Callable[..., Any])

# Nothing allocates and nothing raises, so the machine code needs neither numba nor Python.
OPTIONS = {"error_model": "numpy", "_nrt": False}
_HELPER = OPTIONS | {"no_cfunc_wrapper": True, "no_rewrites": True}


def inline(function: Function) -> Function:
    """A helper that is copied into each caller, where constant arguments prune its branches."""
    return cast(Function, register_jitable(forceinline=True, **_HELPER)(function))


def shared(function: Function) -> Function:
    """A helper that is compiled once."""
    return cast(Function, register_jitable(**_HELPER)(function))


def primitive(typing: Callable[..., Any]) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Make a function that kernels can call from `emit(builder, result_type, *values)`.

    `typing` maps the arguments' types to a signature, to which numba casts them.
    """

    def define(emit: Callable[..., Any]) -> Callable[..., Any]:
        define_call(emit, typing, emit, [types.Any] * len(inspect.signature(typing).parameters))
        return emit

    return define


def define_call(
    callee: Any, typing: Callable[..., Any], emit: Callable[..., Any], matches: list[Any]
) -> None:
    def lower(context: Any, builder: Any, signature: Any, values: list[Any]) -> Any:
        result = emit(builder, context.get_value_type(signature.return_type), *values)
        return context.get_dummy_value() if signature.return_type == types.void else result

    type_callable(callee)(lambda _: typing)
    lower_builtin(callee, *matches)(lower)


def reader(record: type[tuple[Any, ...]]) -> Callable[[int, int], Any]:
    """A primitive `read(address, arena)` for one of the records in `calls`."""

    def type_of(hint: Any) -> Any:
        if hint in (int, Address, float):
            return types.float64 if hint is float else types.int64
        return types.BaseTuple.from_types([type_of(field) for field in fields(hint)], hint)

    def fields(hint: Any) -> list[Any]:
        return list(get_type_hints(hint, include_extras=True).values())

    @primitive(lambda address, arena: type_of(record)(types.int64, types.int64))
    def read(builder: Any, result: Any, address: Any, arena: Any) -> Any:
        word, cursor = address.type, address

        def value_of(hint: Any, kind: Any) -> Any:
            nonlocal cursor
            if hint not in (int, Address, float):
                value = kind(None)
                for i, field in enumerate(fields(hint)):
                    value = builder.insert_value(value, value_of(field, kind.elements[i]), i)
                return value
            value = builder.load(builder.inttoptr(cursor, kind.as_pointer()), typ=kind)
            cursor = builder.add(cursor, word(8))
            if hint != Address:
                return value
            relocated = builder.add(builder.sub(value, word(ARENA)), arena)
            return builder.select(builder.icmp_signed(">=", value, word(ARENA)), relocated, value)

        return value_of(record, result)

    return read
