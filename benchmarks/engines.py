"""Each engine as one function from inputs to outputs, with variable shapes."""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, TypeAlias

import onnxruntime
from numpy.typing import NDArray

from snoek_engine import Model, WorkerConfig, create_worker

Feed: TypeAlias = dict[str, NDArray[Any]]
Engine: TypeAlias = Callable[[Feed], Iterable[NDArray[Any]]]  # outputs in the model's order


def snoek(model: Model, threads: int, precision: str) -> Engine:
    worker = create_worker(model, "cpu", WorkerConfig(threads=threads, precision=precision))
    return lambda feed: worker.execute_and_wait(feed).values()


def onnx_runtime(path: Path, threads: int, *, optimize: bool = True) -> Engine:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 3  # or it would log a wrong declared shape in every timed call
    if not optimize:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
    return lambda feed: session.run(None, feed)


def open_vino(path: Path, threads: int, precision: str) -> Engine:
    import openvino  # only where it is a peer

    config = {"PERFORMANCE_HINT": "LATENCY", "INFERENCE_NUM_THREADS": threads}
    if precision == "exact":
        config["INFERENCE_PRECISION_HINT"] = "f32"  # the default is bfloat16 where the CPU has it
    request = openvino.Core().compile_model(path, "CPU", config).create_infer_request()
    return lambda feed: request.infer(feed, share_inputs=True, share_outputs=True).values()


def cpu_name() -> str:
    import openvino

    return str(openvino.Core().get_property("CPU", "FULL_DEVICE_NAME")).strip()
