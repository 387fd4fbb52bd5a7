"""What operators share in reading their arguments."""

from collections.abc import Callable, Sequence
from typing import Any, Literal, TypeAlias

import numpy as np

from snoek_engine.operators.limits import OBJECT_BYTES, check_size
from snoek_engine.operators.registry import Array, namespace

Flag: TypeAlias = Literal[0, 1]
Integers: TypeAlias = Array | Sequence[int]  # an input, or the attribute that it once was


def integers(sizes: Integers | int) -> list[int]:
    """A size operand as Python integers, wherever it is held."""
    if isinstance(sizes, int):
        return [sizes]
    return [int(n) for n in (sizes if isinstance(sizes, Sequence) else _elements(sizes))]


def _elements(x: Array) -> list[Any]:
    check_size(x.size * OBJECT_BYTES)
    return x.ravel().tolist()


def scalar(value: Array | float, name: str) -> Any:
    """The Python number in a tensor that must hold exactly one."""
    if isinstance(value, int | float):
        return value
    if value.size != 1:
        raise ValueError(f"{name} must hold one value, got shape {list(value.shape)}")
    return value.ravel().tolist()[0]


def checked_axis(axis: int, rank: int) -> int:
    """The axis, counted from the front."""
    if not -rank <= axis < rank:
        raise ValueError(f"axis {axis} is out of range for a tensor with {rank} axes")
    return axis % rank


def checked_axes(axes: Integers, rank: int) -> list[int]:
    """Distinct axes, counted from the front, in the order given."""
    found = [checked_axis(axis, rank) for axis in integers(axes)]
    if len(set(found)) < len(found):
        raise ValueError(f"axes must differ, got {integers(axes)}")
    return found


def check_shape(name: str, array: Array, expected: Sequence[int]) -> None:
    if array.shape != tuple(expected):
        raise ValueError(f"{name} needs shape {list(expected)}, got {list(array.shape)}")


def along(vector: Array, axis: int, rank: int) -> Array:
    """A vector, shaped to broadcast along one axis of a tensor."""
    return vector.reshape([vector.size if i == axis else 1 for i in range(rank)])


def is_float(dtype: np.dtype[Any]) -> bool:
    return dtype.kind == "f" or (dtype.kind == "V" and "float" in dtype.name)  # ml_dtypes' are "V"


def widened(x: Array) -> Array:
    """Smaller floats as float32, for arithmetic whose inner steps would overflow or lose digits."""
    return x.astype(np.float32) if x.dtype.itemsize < 4 and is_float(x.dtype) else x


def like(result: Array, x: Array) -> Array:
    """The result in the data type of x."""
    return result.astype(x.dtype, copy=False)


def extremes(dtype: np.dtype[Any]) -> tuple[Any, Any]:
    """The values that lose every comparison for the maximum, and for the minimum."""
    if is_float(dtype):
        return -np.inf, np.inf
    if dtype.kind == "b":
        return False, True
    return np.iinfo(dtype).min, np.iinfo(dtype).max


def each(function: Callable[[Any], Any], x: Array, dtype: Any = object) -> Array:
    """A function of each element. This is for strings, which are Python objects anyway."""
    return np.fromiter(map(function, _elements(x)), dtype, x.size).reshape(x.shape)


def joined(parts: Sequence[Array], axis: int, *, new_axis: bool = False) -> Array:
    """Concatenate or stack, on the device if any part is there."""
    xp = namespace(next((x for x in parts if not isinstance(x, np.ndarray)), parts[0]))
    join = xp.stack if new_axis else xp.concatenate
    return join([xp.asarray(x) for x in parts], checked_axis(axis, parts[0].ndim + new_axis))


def zero(dtype: np.dtype[Any]) -> Array:
    return np.array("" if dtype.kind == "O" else 0, dtype)
