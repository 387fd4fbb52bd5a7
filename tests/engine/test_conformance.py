"""ONNX's own node cases. Each passes, or is in conformance.toml with the reason why it does not."""

import copy
import re
import tomllib
import warnings
from functools import cache
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx.backend.test.loader import load_model_tests

from snoek_engine import InvalidModel, onnx_backend

LISTS = tomllib.loads(Path(__file__).with_name("conformance.toml").read_text())
REFUSED = {name: group["message"] for group in LISTS["refused"] for name in group["cases"]}
INEXACT = {name: group["within"] for group in LISTS["inexact"] for name in group["cases"]}
SHARES = 8


@cache
def all_cases():
    with warnings.catch_warnings(action="ignore"):
        return load_model_tests(kind="node")


def as_array(tensor):
    is_proto = isinstance(tensor, onnx.TensorProto)
    array = onnx.numpy_helper.to_array(tensor) if is_proto else np.array(tensor)
    array = array.astype(object) if array.dtype.kind == "U" else array
    array.flags.writeable = False
    return array


def as_exported(case):
    """The model as exporters write it: variable sizes, and all operands but the first constant."""
    proto = copy.deepcopy(case.model)
    for value, tensor in list(zip(proto.graph.input, case.data_sets[0][0], strict=True))[1:]:
        proto.graph.initializer.append(onnx.numpy_helper.from_array(as_array(tensor), value.name))
    for value in proto.graph.input[:1]:
        for axis, size in enumerate(value.type.tensor_type.shape.dim):
            size.dim_param = f"size_{axis}"
    return proto


def check(case, proto, backend):
    """The answers are right by the standard's own tolerance, and have the derived shapes."""
    inputs, expected = case.data_sets[0]
    prepared = onnx_backend.prepare(proto, backend=backend, threads=1)
    model = prepared.model
    given = {value.name: x for value, x in zip(proto.graph.input, inputs, strict=True)}
    feed = {name: as_array(given[name]) for name in model.inputs.names}
    sizes = {
        axis: size
        for info in model.inputs
        for axis, size in zip(info.shape or (), feed[info.name].shape, strict=False)
    }
    results = zip(model.graph.outputs, prepared.run(feed), map(as_array, expected), strict=True)
    for value, got, right in results:
        assert (got.dtype, got.shape) == (right.dtype, right.shape)
        if right.dtype.kind in "Obiu":
            np.testing.assert_array_equal(got, right)
        else:
            rtol = max(case.rtol, 2**-6) if right.dtype.name == "bfloat16" else case.rtol
            atol = INEXACT.get(case.name, case.atol)
            np.testing.assert_allclose(got.astype(float), right.astype(float), rtol, atol)
        if value.shape is not None:
            assert len(value.shape) == right.ndim
            for size, actual in zip(value.shape, right.shape, strict=True):
                derived = size if isinstance(size, int) else size.evaluate(sizes)
                assert not isinstance(derived, int) or derived == actual


@pytest.mark.parametrize("share", range(SHARES))
def test_cases_pass(backend, share):
    failures = []
    for case in all_cases()[share::SHARES]:
        if case.name not in REFUSED:
            try:
                check(case, case.model, backend)
                check(case, as_exported(case), backend)
            except Exception as error:
                failures.append(f"{case.name}: {' '.join(repr(error).split())[:400]}")
    assert not failures, "\n".join(failures)


def test_the_other_cases_are_refused_at_load_for_the_listed_reason():
    cases = {case.name: case for case in all_cases()}
    assert {*REFUSED, *INEXACT} <= cases.keys()
    assert len(cases) - len(REFUSED) - len(INEXACT) >= 2000
    for name, message in REFUSED.items():
        with pytest.raises(InvalidModel, match=re.escape(message)):
            onnx_backend.prepare(cases[name].model)
