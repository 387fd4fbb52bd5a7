"""Bring what a caller gives to the types of a model's contract, without changing an integer."""

from collections.abc import Mapping
from numbers import Integral, Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from snoek_proto.datatypes import DataType
from snoek_proto.errors import InvalidInput
from snoek_proto.inference import Array
from snoek_proto.media import MEDIA_INPUTS, is_media

Inputs = Mapping[str, ArrayLike]
Types = Mapping[str, np.dtype[Any]]

# From here up, a float type lacks some integers. Others are compared as float64.
_GAPS_BEGIN = {DataType.BF16.numpy: 2**8, DataType.FP16.numpy: 2**11, DataType.FP32.numpy: 2**24}


def convert(inputs: Inputs, types: Types) -> dict[str, Array]:
    arrays = {}
    try:
        items = inputs.items()
    except AttributeError:
        raise InvalidInput(
            f"The inputs need to be a dict with the keys {list(types)}, "
            f"got {type(inputs).__name__}."
        ) from None
    for name, value in items:
        dtype = types.get(name)
        if name in MEDIA_INPUTS and is_media(name, value, dtype):
            dtype = DataType.BYTES.numpy
        elif dtype is None:
            raise InvalidInput(f"Unknown input {name!r}; the inputs are {list(types)}.")
        if type(value) is np.ndarray and value.dtype == dtype:
            arrays[name] = value
            continue
        try:
            arrays[name] = _converted(value, dtype)
        except (ValueError, TypeError, OverflowError) as error:
            reason = str(error).rstrip(".")
            raise InvalidInput(
                f"Input {name!r} needs type {DataType.of(dtype)}: {reason}."
            ) from None
    return arrays


def _converted(value: ArrayLike, dtype: np.dtype[Any]) -> Array:
    if dtype.hasobject:
        return np.asarray(value, object)  # numpy's own string types drop trailing NULs
    source = np.asarray(value)
    if source.dtype == dtype and (dtype.kind != "f" or hasattr(value, "dtype")):
        return source
    _require_numbers(source)
    with np.errstate(all="ignore"):
        wide = source.astype(np.float64, copy=False)
        array = wide.astype(dtype)
        if dtype.kind in "biu":
            changed = array != wide
        else:
            changed = np.isinf(array) & np.isfinite(wide)
            if hasattr(value, "dtype") and source.dtype.kind == "f" and not changed.any():
                return array
    large = np.abs(wide) >= _GAPS_BEGIN.get(dtype, 2**53)
    if (wrong := changed & ~large).any():
        raise ValueError(f"{source[wrong][0]} would change")
    if large.any():  # numpy may already have rounded these, if a list also held a float
        array[large] = [_exactly(x, dtype) for x in np.asarray(value, object)[large]]
    return array


def _require_numbers(source: Array) -> None:
    if source.dtype.hasobject:
        for element in source.flat:
            if not isinstance(element, Real):
                raise TypeError(f"got {type(element).__name__}")
    elif source.dtype.kind not in "biuf" and DataType.of(source.dtype) is not DataType.BF16:
        raise TypeError(f"got {'text' if source.dtype.kind in 'SUT' else source.dtype}")


def _exactly(number: Any, dtype: np.dtype[Any]) -> Any:
    """One large number in the new type. Python compares an int with a float exactly."""
    number = int(number) if isinstance(number, Integral) else float(number)
    if dtype.kind in "iu":
        limits = np.iinfo(dtype)
        if limits.min <= number <= limits.max:
            return dtype.type(int(number))
    elif dtype.kind != "b":
        with np.errstate(over="ignore"):
            cast = dtype.type(float(number))
        if float(cast) == number or (isinstance(number, float) and np.isfinite(cast)):
            return cast
    raise ValueError(f"{number} would change")
