"""Real quantised models, layer by layer.

Run whole, they differ from ONNX Runtime by up to a tenth, as later layers spread a value that
rounded the other way. Here every layer that rounds reads ONNX Runtime's value, so nothing spreads.
"""

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

from tests.engine.graphs import oracle, watching, worker_of
from tests.real_models import built, samples

NAMES = (
    "minilm-int8",
    "minilm-fused-int8",
    "minilm-int8-saved",
    "resnet18-qoperator",
    "mobilenetv2-qdq",
)
TIES = 2e-4  # the share of a layer's integers that may be one step off


def rounding_nodes(graph):
    return [node for node in graph.node if node.op_type.startswith(("Q", "DynamicQuantize"))]


def without_overflow(model):
    """A dead filter's bias is so near int32's end that ONNX Runtime's sums wrap around."""
    for weight in model.graph.initializer:
        if weight.data_type == onnx.TensorProto.INT32:
            bias = numpy_helper.to_array(weight).clip(-(2**30), 2**30)
            weight.CopyFrom(numpy_helper.from_array(bias, weight.name))
    return model


def cut(model, feed):
    """Makes an output of what each rounding node reads, and gives the node an input in its place.

    Returns the new inputs, and the outputs to expect.
    """
    graph = model.graph
    # A dynamic range stays with its reader, which has a kernel only if the two are together.
    made = {
        n for node in graph.node if node.op_type != "DynamicQuantizeLinear" for n in node.output
    }
    names = sorted({name for node in rounding_nodes(graph) for name in node.input} & made)
    names = [name for name in names if name not in {value.name for value in graph.output}]
    graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
    expected = oracle(model.SerializeToString(), feed)
    for node in rounding_nodes(graph):
        node.input[:] = [f"{name}/given" if name in names else name for name in node.input]
    given = {f"{name}/given": expected[name] for name in names}
    for name, array in given.items():
        kind = helper.np_dtype_to_tensor_dtype(array.dtype)
        graph.input.append(helper.make_tensor_value_info(name, kind, array.shape))
    for value in graph.output:  # integers that are outputs would be left to numpy
        if expected[value.name].dtype.itemsize == 1:
            inner, value.name = value.name, f"{value.name}/float"
            graph.node.append(helper.make_node("Cast", [inner], [value.name], to=1))
    return given, list(expected.values())


@pytest.mark.parametrize("name", NAMES)
def test_each_layer_matches_onnx_runtime(name):
    model, feed = without_overflow(onnx.load(built(name))), samples(name)["single"]
    given, expected = cut(model, feed)
    assert len(given) > 20
    with watching() as seen:
        got = worker_of(model.SerializeToString()).execute_and_wait(feed | given)
    assert not {"QLinearConv", "MatMulInteger", "Conv"} & set(seen.host)
    for (key, ours), right in zip(got.items(), expected, strict=True):
        gaps = np.abs(ours - right)
        if right.dtype.itemsize == 1:
            assert gaps.max() <= 1, key
            assert gaps.mean() <= TIES, key
        else:
            assert gaps.max() <= 2e-5 * np.abs(right).max(), key
