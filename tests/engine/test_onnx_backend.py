"""ONNX's backend interface. test_conformance.py runs the standard's cases through it."""

import numpy as np
import onnx
import pytest

from snoek_engine import InvalidModel, onnx_backend
from tests.engine.graphs import ints, model_of

A, B = ints(5, 7), ints(1, 2)


def model(nodes):
    return onnx.load_from_string(model_of(nodes, {"a": A, "b": B}, outputs=["y", "z"]))


def test_inputs_go_by_position_or_name_and_so_do_outputs():
    proto = model("y = Sub(a, b) z = Neg(a)")
    for outputs in (
        onnx_backend.prepare(proto).run([A, B]),
        onnx_backend.run_model(proto, {"b": B, "a": A}, backend="reference"),
    ):
        assert (outputs[0].tolist(), outputs["z"].tolist()) == ([4, 5], [-5, -7])


def test_one_node_runs_in_the_newest_opset_or_a_given_one():
    node, x = onnx.helper.make_node("Softmax", ["x"], ["y"]), np.zeros((1, 2, 4), np.float32)
    assert onnx_backend.run_node(node, [x])[0].max() == 1 / 4
    assert onnx_backend.run_node(node, [x], opset_version=11)[0].max() == 1 / 8


def test_what_cannot_run_is_told_apart():
    good, bad = model("y = Neg(a) z = Neg(b)"), model("y = Sqrt(a) z = Neg(b)")
    assert [*map(onnx_backend.is_compatible, (good, bad))] == [True, False]
    assert [*map(onnx_backend.supports_device, ("CPU", "TPU"))] == [True, False]
    with pytest.raises(InvalidModel, match="Sqrt node"):
        onnx_backend.prepare(bad)
    with pytest.raises(ValueError, match="got 'TPU'"):
        onnx_backend.prepare(good, "TPU")
