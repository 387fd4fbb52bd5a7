"""Small models written as text, and the checks that the CPU backend's tests share."""

from contextlib import contextmanager
from unittest import mock

import numpy as np
import onnx
import onnxruntime

from snoek_engine import WorkerConfig, create_worker, load_model
from snoek_engine.backends.cpu import workspace
from snoek_engine.backends.cpu.tape import Tape
from snoek_engine.program import HostStep

POISON, GUARD_BYTES = 0xFF, 320  # four such bytes are a NaN


def normal(rng, *shape, scale=1.0):
    return np.asarray(rng.standard_normal(shape) * scale, np.float32)


def ints(*values):
    return np.array(values, np.int64)


def model_of(nodes, inputs, constants=None, outputs=("y",), opset=21, static=False):
    """A serialised model. Every input axis is variable, or if `static` only the first."""
    graph = onnx.parser.parse_graph(f"g () => () {{ {nodes} }}")
    for name, array in inputs.items():
        kind = onnx.helper.np_dtype_to_tensor_dtype(array.dtype)
        shape = [size if static and axis else None for axis, size in enumerate(array.shape)]
        graph.input.append(onnx.helper.make_tensor_value_info(name, kind, shape))
    for name, value in (constants or {}).items():
        array = np.float32(value) if isinstance(value, float) else value
        graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(array), name))
    declared, untyped = {x.name: x for x in graph.input}, onnx.helper.make_empty_tensor_value_info
    graph.output.extend(declared.get(name) or untyped(name) for name in outputs)
    opsets = [onnx.helper.make_opsetid("", opset)]
    return onnx.helper.make_model(graph, opset_imports=opsets, ir_version=10).SerializeToString()


def worker_of(model, backend="cpu", **config):
    return create_worker(load_model(model), backend, WorkerConfig(**{"threads": 1} | config))


def oracle(model, inputs):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    session = onnxruntime.InferenceSession(model, options)
    names = [output.name for output in session.get_outputs()]
    return dict(zip(names, session.run(None, inputs), strict=True))


def assert_close(got, expected, tolerance=2e-5, least=0):
    """Same names, types and shapes, and values within a share of the largest finite one."""
    assert list(got) == list(expected)
    for name, array in expected.items():
        assert (got[name].dtype, got[name].shape) == (array.dtype, array.shape), name
        if array.dtype.kind != "f":
            np.testing.assert_array_equal(got[name], array, name)
            continue
        largest = np.abs(array[np.isfinite(array)]).max(initial=least)
        np.testing.assert_allclose(got[name], array, 0, tolerance * largest, err_msg=name)


@contextmanager
def watching():
    """Lists the operators that run in numpy (`host`), and the kernels that get planned."""
    seen, run, add = mock.Mock(host=[], kernels=[]), HostStep.run, Tape.add

    def run_on_host(step, *arguments):
        seen.host.append(step.label.split()[0])
        return run(step, *arguments)

    def add_call(tape, call, *arguments, **options):
        if not tape.repairs:
            seen.kernels.append(type(call).__name__)
        add(tape, call, *arguments, **options)

    with mock.patch.object(HostStep, "run", run_on_host), mock.patch.object(Tape, "add", add_call):
        yield seen


def run_guarded(model, inputs, **config):
    """Run with NaNs around every tensor: reading one spoils the result, and writing one is seen."""
    new, allocate, tensors, arenas = Tape.new, workspace.allocate, [], []

    def guarded_new(tape, *arguments, **options):
        new(tape, (GUARD_BYTES // 4,))
        tensors.append(new(tape, *arguments, **options))
        new(tape, (GUARD_BYTES // 4,))
        return tensors[-1]

    def poisoned(size):
        arenas.append(allocate(size))
        arenas[-1][0][:] = POISON
        return arenas[-1]

    def bind(space, plan, bind=workspace.Workspace._bind):
        plans.append(plan)
        return bind(space, plan)

    worker, plans = worker_of(model, **config), []
    with (
        mock.patch.object(Tape, "new", guarded_new),
        mock.patch.object(Tape, "release"),
        mock.patch.object(workspace, "allocate", poisoned),
        mock.patch.object(workspace.Workspace, "_bind", bind),
    ):
        outputs = worker.execute_and_wait(inputs)
    [plan], [(arena, _)] = plans, arenas
    for tensor in tensors:
        arena[tensor.buffer.offset :][: tensor.size * tensor.dtype.itemsize] = POISON
    arena[plan.arena :][: plan.scratch] = POISON
    assert (arena == POISON).all(), "a kernel wrote outside its tensors and scratch"
    return outputs


def check_native(nodes, inputs, constants=None, *, against="oracle", tolerance=2e-5, **options):
    """The model runs wholly in kernels, within bounds, and rightly. Returns the kernels used."""
    model = model_of(nodes, inputs, constants, **options)
    if against == "oracle":
        expected = oracle(model, inputs)
    else:
        expected = worker_of(model, "reference").execute_and_wait(inputs)
    with watching() as seen:
        assert_close(worker_of(model).execute_and_wait(inputs), expected, tolerance)
    assert seen.host == []
    assert_close(run_guarded(model, inputs), expected, tolerance)
    return seen.kernels
