"""The `ai.onnx.ml` operators that prepare features and present results."""

import re
from typing import Any, Literal

import numpy as np
import onnx_ir as ir
from pydantic import PositiveInt

from snoek_engine.loading.foreign.registry import MICROSOFT, ML, translates
from snoek_engine.loading.foreign.scores import (
    FLOAT,
    INT64,
    Floats,
    Ints,
    Strings,
    Tensor,
    check_length,
    matrix,
    one_of,
    real,
)
from snoek_engine.loading.foreign.writing import Writer, dtype_of, fixed_size
from snoek_engine.operators import Array
from snoek_engine.operators.arguments import Flag
from snoek_engine.operators.ml.lookup import Keys

STRING = ir.DataType.STRING
# A run of one set of characters: Python matches that as RE2 does, and in linear time.
PLAIN_RUN = re.compile(r"\[\^?(\w(-\w)?|[ '.,@#])+\]\+")


def _per_feature(w: Writer, name: str, values: Floats | Array, x: ir.Value) -> ir.Value:
    check_length(name, values, 1, fixed_size(x, -1) or max(len(values), 1))
    return w.constant(values, x)


@translates(ML, "Scaler")
def scaler(w: Writer, x: ir.Value, /, *, offset: Floats = (0,), scale: Floats = (1,)) -> ir.Value:
    x = real(w, x)
    centred = w.Sub(x, _per_feature(w, "offset", offset, x))
    return w.cast(w.Mul(centred, _per_feature(w, "scale", scale, x)), FLOAT)


@translates(ML, "Normalizer")
def normalizer(w: Writer, x: ir.Value, /, *, norm: Literal["MAX", "L1", "L2"] = "MAX") -> ir.Value:
    x = real(w, x)
    if norm == "L2":
        size = w.Sqrt(w.ReduceSum(w.Mul(x, x), [-1]))
    else:
        size = w.ReduceMax(x, [-1]) if norm == "MAX" else w.ReduceSum(w.Abs(x), [-1])
    one_if_zero = w.cast(w.Equal(size, 0.0), dtype_of(x))
    return w.cast(w.Div(x, w.Add(size, one_if_zero)), FLOAT)


@translates(ML, "Binarizer")
def binarizer(w: Writer, x: ir.Value, /, *, threshold: float = 0.0) -> ir.Value:
    return w.cast(w.Greater(real(w, x), threshold), dtype_of(x))


@translates(ML, "Imputer")
def imputer(
    w: Writer,
    x: ir.Value,
    /,
    *,
    imputed_value_floats: Floats = (),
    imputed_value_int64s: Ints = (),
    replaced_value_float: float = 0.0,
    replaced_value_int64: int = 0,
) -> ir.Value:
    if dtype_of(x).is_floating_point():
        values = _per_feature(w, "imputed_value_floats", imputed_value_floats, x)
        absent = w.IsNaN(x) if np.isnan(replaced_value_float) else w.Equal(x, replaced_value_float)
    else:
        values = _per_feature(w, "imputed_value_int64s", imputed_value_int64s, x)
        absent = w.Equal(x, w.constant(replaced_value_int64, x))
    return w.Where(absent, values, x)


@translates(ML, "ArrayFeatureExtractor")
def array_feature_extractor(w: Writer, x: ir.Value, indices: ir.Value, /) -> ir.Value:
    return w.Gather(matrix(w, x), w.Reshape(indices, [-1]), axis=-1)


@translates(ML, "FeatureVectorizer")
def feature_vectorizer(w: Writer, *parts: ir.Value, inputdimensions: Ints) -> ir.Value:
    """Each part is cut, or filled with zeros, to its stated width."""
    check_length("inputdimensions", inputdimensions, len(parts) or 1)
    columns = []
    for part, width in zip(parts, inputdimensions, strict=True):
        if width < 0:
            raise ValueError(f"attribute inputdimensions needs sizes, got {width}")
        x = w.Flatten(matrix(w, w.cast(real(w, part), FLOAT)))
        if fixed_size(x, 1) != width:
            x = w.Slice(w.Pad(x, [0, 0, 0, width]), [0], [width], [1])
        columns.append(x)
    return w.Concat(*columns, axis=1)


def _positions(w: Writer, x: ir.Value, keys: Array, *, required: bool = False) -> ir.Value:
    if keys.dtype != dtype_of(x).numpy():
        kind = ir.DataType.from_numpy(keys.dtype)
        raise ValueError(f"input X needs the type of the keys, {kind}, got {x.dtype}")
    return w.fused("Lookup", [x], INT64, keys=Keys(keys), required=required)


def _mapped(w: Writer, x: ir.Value, keys: Array, values: Array, default: Any) -> ir.Value:
    check_length("values", values, len(keys))
    return w.Gather(np.append(values, np.array(default, values.dtype)), _positions(w, x, keys))


@translates(ML, "OneHotEncoder")
def one_hot_encoder(
    w: Writer,
    x: ir.Value,
    /,
    *,
    cats_int64s: Ints = (),
    cats_strings: Strings = (),
    zeros: Flag = 1,
) -> ir.Value:
    keys = one_of("cats_*", cats_int64s, cats_strings)
    found = _positions(w, x if x.dtype == STRING else w.cast(x, INT64), keys, required=not zeros)
    return w.cast(w.Equal(w.Unsqueeze(found, [-1]), np.arange(len(keys))), FLOAT)


@translates(ML, "CategoryMapper")
def category_mapper(
    w: Writer,
    x: ir.Value,
    /,
    *,
    cats_int64s: Ints,
    cats_strings: Strings,
    default_int64: int = -1,
    default_string: str = "_Unused",
) -> ir.Value:
    numbers, strings = one_of("cats_int64s", cats_int64s), one_of("cats_strings", cats_strings)
    if x.dtype == STRING:
        return _mapped(w, x, strings, numbers, default_int64)
    return _mapped(w, x, numbers, strings, default_string)


@translates(ML, "LabelEncoder")
def label_encoder(
    w: Writer,
    x: ir.Value,
    /,
    *,
    classes_strings: Strings = (),
    keys_floats: Floats = (),
    keys_int64s: Ints = (),
    keys_strings: Strings = (),
    keys_tensor: Tensor | None = None,
    values_floats: Floats = (),
    values_int64s: Ints = (),
    values_strings: Strings = (),
    values_tensor: Tensor | None = None,
    default_float: float = -0.0,
    default_int64: int = -1,
    default_string: str = "_Unused",
    default_tensor: Tensor | None = None,
) -> ir.Value:
    if classes_strings:  # opset 1
        return category_mapper(
            w,
            x,
            cats_int64s=range(len(classes_strings)),
            cats_strings=classes_strings,
            default_int64=default_int64,
            default_string=default_string,
        )
    keys = one_of("keys_*", keys_floats, keys_int64s, keys_strings, keys_tensor)
    values = one_of("values_*", values_floats, values_int64s, values_strings, values_tensor)
    default = {"f": default_float, "i": default_int64}.get(values.dtype.kind, default_string)
    if default_tensor is not None:
        check_length("default_tensor", default_tensor.ravel(), 1)
        default = default_tensor.item()
    return _mapped(w, x, keys, values, default)


@translates(MICROSOFT, "Tokenizer")
def tokenizer(
    w: Writer,
    x: ir.Value,
    /,
    *,
    mincharnum: PositiveInt,
    pad_value: str,
    tokenexp: str,
    mark: Literal[0] = 0,
) -> ir.Value:
    if x.dtype != STRING:
        raise ValueError(f"input X needs type STRING, got {x.dtype}")
    ranges = re.findall(r"(\w)-(\w)", tokenexp)
    if not PLAIN_RUN.fullmatch(tokenexp) or any(first > last for first, last in ranges):
        raise ValueError(f"attribute tokenexp={tokenexp!r} is not supported, only such as '[a-z]+'")
    pattern = re.compile(tokenexp)
    return w.fused("Tokens", [x], STRING, pattern=pattern, least=mincharnum, padding=pad_value)


@translates(ML, "ZipMap")
def zip_map(
    w: Writer, x: ir.Value, /, *, classlabels_int64s: Ints = (), classlabels_strings: Strings = ()
) -> ir.Value:
    """The wire has no maps, so the probabilities stay a tensor and the model keeps the labels."""
    labels = one_of("classlabels_*", classlabels_int64s, classlabels_strings)
    check_length("classlabels_*", labels, fixed_size(x, -1) or len(labels))
    if not w.makes_only_outputs():
        raise ValueError("the result of a ZipMap can only be an output of the model")
    result = w.Identity(matrix(w, x))
    result.meta["labels"] = labels.tolist()
    return result
