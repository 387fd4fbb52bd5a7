"""Snoek's CUDA backend beside ONNX Runtime's CUDA provider, from host arrays to host arrays."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np
import onnxruntime

from benchmarks import timing
from benchmarks.cases import Case
from benchmarks.checking import Checker
from benchmarks.engines import Engine, Feed, onnx_runtime
from benchmarks.tolerance import FAST
from snoek_engine import Model, WorkerConfig, create_worker
from snoek_engine.devices import load_cupy

BATCH = 64


def snoek(model: Model, precision: str, threads: int) -> Engine:
    worker = create_worker(model, "cuda", WorkerConfig(precision=precision, threads=threads))
    return lambda feed: worker.execute_and_wait(feed).values()


def peer(path: Path, precision: str) -> Engine:
    """As it comes, but for TF32, which it has on by default."""
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3
    provider = "CUDAExecutionProvider", {"use_tf32": int(precision == "fast")}
    session = onnxruntime.InferenceSession(path, options, [provider])
    if provider[0] not in session.get_providers():
        raise SystemExit("ONNX Runtime could not start its CUDA provider.")
    return lambda feed: session.run(None, feed)


def requests(case: Case) -> dict[str, list[Feed]]:
    """One request, and the sample batch repeated to BATCH rows."""
    samples = {sample.name: sample.feeds for sample in case.samples}
    single, first = samples["single"][0], case.model.inputs[0].name
    found = {"1": [single | other for other in timing.variants({first: single[first]})]}
    batch, variable = samples["batch"][0], {x.name for x in case.model.inputs if _has_rows(x.shape)}
    rows = {k: np.resize(x, (BATCH, *x.shape[1:])) for k, x in batch.items() if k in variable}
    return found | {str(BATCH): timing.variants(batch | rows)}


def _has_rows(shape: tuple[object, ...] | None) -> bool:
    return bool(shape) and not isinstance(shape[0], int)


def report(cases: Iterable[Case], threads: int, seconds: float) -> int:
    name = load_cupy().cuda.runtime.getDeviceProperties(0)["name"].decode()
    onnxruntime.preload_dlls()
    print(f"{name}, ONNX Runtime {onnxruntime.__version__}, milliseconds a call\n")
    print(
        "| Model | Precision | Batch | Snoek | ONNX Runtime | Times as fast | Error | Its error |"
    )
    print("|---|---|--:|--:|--:|--:|--:|--:|")
    wrong = 0
    for case in cases:
        checker = Checker(case.model, onnx_runtime(case.path, threads))
        for precision in ("exact", "fast"):
            engines = {
                "ours": snoek(case.model, precision, threads),
                "peer": peer(case.path, precision),
            }
            for batch, feeds in requests(case).items():
                errors = [*checker.errors(engines, feeds[:1]).values()]
                ours, theirs = timing.latencies(engines, feeds, seconds).values()
                cells = f"{ours * 1e3:.3f} | {theirs * 1e3:.3f} | {theirs / ours:.2f}"
                cells += "".join(f" | {error:.0e}" for error in errors)
                print(f"| {case.name} | {precision} | {batch} | {cells} |", flush=True)
                limit = checker.tolerance.limit(errors[1])
                wrong += not errors[0] <= max(limit, FAST * (precision == "fast"))
    return int(wrong > 0)
