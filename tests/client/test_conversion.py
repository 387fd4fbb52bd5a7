import math
from fractions import Fraction

import ml_dtypes
import numpy as np
import pytest

from snoek_proto import DataType, InvalidInput
from snoek_proto.conversion import convert
from tests.proto.tensors import assert_identical

NUMERIC = [datatype for datatype in DataType if datatype is not DataType.BYTES]


def converted(value, datatype):
    return convert({"x": value}, {"x": DataType(datatype).numpy})["x"]


KEPT = {
    "float64 rounds": (np.array([0.1, 2.0**24 + 1]), "FP32", [0.1, 2**24]),
    "a large float in a list rounds": ([1e30, 1], "FP32", [1e30, 1]),
    "non-finite": ([math.nan, -math.inf], "FP16", [math.nan, -math.inf]),
    "whole floats": ([[1.0], [-2.0]], "INT8", [[1], [-2]]),
    "an integer beside a float": ([2**53 + 1, 1.0], "INT64", [2**53 + 1, 1]),
    "both ends of UINT64": ([2**64 - 1, 0], "UINT64", [2**64 - 1, 0]),
    "a mask": (np.array([True, False]), "INT64", [1, 0]),
    "zero and one": ([0, 1], "BOOL", [False, True]),
    "a scalar": (3, "FP32", 3),
    "a large scalar": (2**63, "UINT64", 2**63),
    "empty": ([[], []], "INT32", [[], []]),
    "big-endian": (np.array([1, 2], ">i4"), "INT32", [1, 2]),
    "rows": ([np.float32([1, 2]), np.float32([3, 4])], "FP32", [[1, 2], [3, 4]]),
    "from bfloat16": (np.array([1.5], ml_dtypes.bfloat16), "FP32", [1.5]),
    "trailing NULs": (["a\0", b"\xff\0"], "BYTES", ["a\0", b"\xff\0"]),
}


@pytest.mark.parametrize(("value", "datatype", "expected"), KEPT.values(), ids=list(KEPT))
def test_conversions(value, datatype, expected):
    assert_identical(converted(value, datatype), np.array(expected, DataType(datatype).numpy))


REFUSED = {
    "a fraction": ([1.7], "INT64", "1.7 would change"),
    "NaN": ([math.nan], "INT32", "nan would change"),
    "a negative": (np.array([-1]), "UINT64", "-1 would change"),
    "wraps": (np.array([128]), "INT8", "128 would change"),
    "one past INT64": ([2**63], "INT64", f"{2**63} would change"),
    "rounds": (np.array([2**24 + 1]), "FP32", f"{2**24 + 1} would change"),
    "rounds beside a float": ([0.5, 2**53 + 1], "FP64", f"{2**53 + 1} would change"),
    "overflows": (np.array([1e39]), "FP32", "1e\\+39 would change"),
    "beyond any float": ([10**400], "FP64", "too large"),
    "neither true nor false": ([2], "BOOL", "2 would change"),
    "None": ([None], "FP32", "got NoneType"),
    "digits": (["1"], "INT64", "got text"),
    "complex": (np.array([1j]), "FP32", "complex128"),
    "ragged": ([[1], [1, 2]], "FP32", "inhomogeneous"),
}


@pytest.mark.parametrize(("value", "datatype", "says"), REFUSED.values(), ids=list(REFUSED))
def test_refusals(value, datatype, says):
    with pytest.raises(InvalidInput, match=f"Input 'x' needs type {datatype}: .*{says}"):
        converted(value, datatype)


def fits(number, datatype):
    """Worked out from the type's bits, without numpy's casts."""
    if datatype is DataType.BOOL:
        return number in (0, 1)
    if datatype.numpy.kind in "iu":
        return np.iinfo(datatype.numpy).min <= number <= np.iinfo(datatype.numpy).max
    limits = ml_dtypes.finfo(datatype.numpy)
    digits = bin(abs(number))[2:].rstrip("0")
    return len(digits) <= limits.nmant + 1 and abs(number) <= float(limits.max)


@pytest.mark.parametrize("datatype", NUMERIC)
def test_an_integer_is_kept_exactly_or_refused(datatype):
    powers = [0, 1, 7, 8, 11, 15, 16, 24, 31, 32, 53, 63, 64, 70]
    for number in {sign * 2**x + step for x in powers for sign in (1, -1) for step in (-1, 0, 1)}:
        for value in ([number], [number, 1.0], np.array([number])):
            if fits(number, datatype):
                element = converted(value, datatype)[0].item()
                assert Fraction(element) == number
            else:
                with pytest.raises(InvalidInput, match="would change"):
                    converted(value, datatype)
