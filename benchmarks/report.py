"""Print the comparison as a Markdown table, a row as soon as it is measured."""

import platform
import sys
from collections.abc import Iterable, Iterator
from importlib.metadata import version

import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks import engines, timing
from benchmarks.cases import Case
from benchmarks.checking import Checker

OURS, PEERS = "Snoek", ("ONNX Runtime", "OpenVINO")
COLUMNS = {
    "Model": 23,
    "Sample": 24,
    "Snoek ms": 9,
    "ORT ms": 9,
    "OpenVINO ms": 11,
    "vs ORT": 6,
    "vs OpenVINO": 11,
    "New shape ms": 12,
    "Error": 7,
}
LEGEND = """
Times are medians. `vs` is the peer's time over Snoek's, so above 1 Snoek is faster.
`New shape` is what Snoek's first call at an unseen batch size or length adds to the later ones.
`Error` is Snoek's largest difference from unoptimised ONNX Runtime, over the largest output.
For a quantised model it is the norm of the difference over that of the output.
Sampled outputs are not part of it: their range is checked."""


def report(cases: Iterable[Case], threads: int, seconds: float) -> int:
    """Measure each model. The exit status is 1 if any of Snoek's answers is off."""
    packages = ("snoek", "numba", "numpy", "onnxruntime", "openvino")
    print(f"{engines.cpu_name()}, {threads} thread{'s' * (threads > 1)}, float32")
    print(f"Python {platform.python_version()},", ", ".join(f"{p} {version(p)}" for p in packages))
    print()
    print_row(*COLUMNS)
    print_row(*("-" * width for width in COLUMNS.values()))
    with threadpool_limits(threads):
        wrong = [fault for case in cases for fault in measure(case, threads, seconds)]
    print(LEGEND)
    for engine, problem in wrong:
        print(f"{engine} {problem}.", file=sys.stderr)
    return int(any(engine == OURS for engine, _ in wrong))


def measure(case: Case, threads: int, seconds: float) -> Iterator[tuple[str, str]]:
    """Print a row for each of the case's samples, and yield each engine that answers wrongly."""
    checker = Checker(case.model, engines.onnx_runtime(case.path, threads, optimize=False))
    contenders = {
        OURS: engines.snoek(case.model, threads),
        PEERS[0]: engines.onnx_runtime(case.path, threads),
    }
    try:
        open_vino = engines.open_vino(case.path, threads)
        for sample in case.samples:
            open_vino(sample.feeds[0])
        contenders[PEERS[1]] = open_vino
    except RuntimeError as error:
        yield PEERS[1], f"cannot run {case.name}: {' '.join(str(error).split())}"
    for name, feeds, unseen in case.samples:
        errors = {engine: checker.error(run, feeds) for engine, run in contenders.items()}
        times = timing.latencies(contenders, feeds, seconds)
        print_row(
            case.name,
            f"{name} {list(feeds[0][case.model.inputs[0].name].shape)}",
            *(milliseconds(times[e]) if e in times else "-" for e in (OURS, *PEERS)),
            *(f"{times[peer] / times[OURS]:.2f}" if peer in times else "-" for peer in PEERS),
            f"{timing.new_shape_cost(contenders[OURS], unseen) * 1e3:.2f}",
            f"{errors[OURS]:.0e}",
        )
        limit = checker.tolerance.limit(errors[PEERS[0]])
        for engine, run in contenders.items():
            if not (off := errors[engine]) <= limit:
                yield engine, f"is off by {off:.1e} on {case.name} {name}, over {limit:.1e}"
            for output in checker.out_of_range(run, feeds):
                yield engine, f"samples {output!r} out of range on {case.name} {name}"


def milliseconds(seconds: float) -> str:
    return np.format_float_positional(seconds * 1e3, 3, fractional=False, trim="-")


def print_row(*cells: str) -> None:
    padded = (cell.ljust(width) for cell, width in zip(cells, COLUMNS.values(), strict=True))
    print(f"| {' | '.join(padded)} |", flush=True)
