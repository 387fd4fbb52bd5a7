"""Models of one node from another domain, and their comparison with ONNX Runtime."""

import numpy as np
import onnx
from onnx import helper

from tests.engine.graphs import assert_close, oracle, worker_of

ML, MICROSOFT = "ai.onnx.ml", "com.microsoft"


class Fixed:
    """An operand that is a weight of the model, where a plain array is an input."""

    def __init__(self, values, dtype=None):
        self.array = np.asarray(values, dtype)


def one_node(domain, op_type, *operands, outputs="y", version=1, standard=17, **attributes):
    """The serialised model and its inputs. `outputs` has a letter for each, or a space."""
    names = ["" if x is None else f"x{i}" for i, x in enumerate(operands)]
    given = dict(zip(names, operands, strict=True))
    inputs = {name: x for name, x in given.items() if isinstance(x, np.ndarray)}
    attributes = {
        name: onnx.numpy_helper.from_array(x) if isinstance(x, np.ndarray) else x
        for name, x in attributes.items()
        if x is not None
    }
    results = [letter.strip() for letter in outputs]
    node = helper.make_node(op_type, names, results, "it", domain=domain, **attributes)
    declared = [
        helper.make_tensor_value_info(
            name, helper.np_dtype_to_tensor_dtype(x.dtype), [None, *x.shape[1:]][: x.ndim]
        )
        for name, x in inputs.items()
    ]
    weights = [
        onnx.numpy_helper.from_array(x.array, name)
        for name, x in given.items()
        if isinstance(x, Fixed)
    ]
    untyped = map(helper.make_empty_tensor_value_info, filter(None, results))
    graph = helper.make_graph([node], "g", declared, untyped, weights)
    opsets = [helper.make_opsetid(*pair) for pair in ({domain: version} | {"": standard}).items()]
    return helper.make_model(graph, opset_imports=opsets, ir_version=10).SerializeToString(), inputs


def as_served(output):
    """One of ONNX Runtime's outputs as served: text as bytes, and maps (sorted by key) as rows."""
    if isinstance(output, list):
        return np.array([list(row.values()) for row in output], np.float32)
    return np.vectorize(str.encode, [object])(output) if output.dtype == object else output


def check(model, inputs, tolerance=2e-5):
    expected = {name: as_served(x) for name, x in oracle(model, inputs).items()}
    for backend in ("reference", "cpu"):
        assert_close(worker_of(model, backend).execute_and_wait(inputs), expected, tolerance)
