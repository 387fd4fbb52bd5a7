"""Print the comparison as a Markdown table, a row as soon as it is measured."""

import platform
import sys
from collections.abc import Iterable, Iterator
from importlib.metadata import version
from statistics import geometric_mean
from typing import NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks import NAMES, engines, timing
from benchmarks.cases import Case
from benchmarks.checking import Checker
from benchmarks.tolerance import FAST

OURS, PEERS = "Snoek", ("ONNX Runtime", "OpenVINO")
COLUMNS = {
    "Model": 16,
    "Sample": 24,
    "Snoek ms": 8,
    "ORT ms": 8,
    "OpenVINO ms": 11,
    "Times faster": 12,
    "New shape ms": 12,
    "Error": 7,
    "OpenVINO's": 10,
}
GROUPS = {"the eleven": NAMES, "the eight large ones": NAMES[3:]}
LEGEND = """
`Times faster` is the faster peer's time over Snoek's.
`New shape` is what Snoek's first call at an unseen batch size or length adds to the later ones.
`Error` is Snoek's largest difference from unoptimised ONNX Runtime, over the largest output.
For a quantised model it is the norm of the difference over that of the output.
Sampled outputs are not part of it: their range is checked."""


class Terms(NamedTuple):
    threads: int
    seconds: float
    precision: str


class Row(NamedTuple):
    model: str
    sample: str
    ratio: float
    right: bool


def report(cases: Iterable[Case], terms: Terms) -> int:
    """Measure each model. The exit status is 1 if any of Snoek's answers is off."""
    packages = ("snoek", "numba", "numpy", "onnxruntime", "openvino")
    print(f"{engines.cpu_name()}, threads: {terms.threads}, precision: {terms.precision}")
    print(f"Python {platform.python_version()},", ", ".join(f"{p} {version(p)}" for p in packages))
    print()
    print_row(*COLUMNS)
    print_row(*("-" * width for width in COLUMNS.values()))
    with threadpool_limits(terms.threads):
        rows = [row for case in cases for row in measure(case, terms)]
    print(LEGEND, *means(rows), sep="\n")
    return int(not all(row.right for row in rows))


def measure(case: Case, terms: Terms) -> Iterator[Row]:
    threads, seconds, precision = terms
    checker = Checker(case.model, engines.onnx_runtime(case.path, threads, optimize=False))
    contenders = {
        OURS: engines.snoek(case.model, threads, precision),
        PEERS[0]: engines.onnx_runtime(case.path, threads),
    }
    try:
        open_vino = engines.open_vino(case.path, threads, precision)
        open_vino(case.samples[0].feeds[0])
        contenders[PEERS[1]] = open_vino
    except RuntimeError as error:
        warn(f"{PEERS[1]} cannot run {case.name}: {' '.join(str(error).split())[:200]}")
    for name, feeds, unseen in case.samples:
        errors = checker.errors(contenders, feeds)
        times = timing.latencies(contenders, feeds, seconds)
        ratio = min(times[peer] for peer in PEERS if peer in times) / times[OURS]
        print_row(
            case.name,
            f"{name} {shapes([feed[case.model.inputs[0].name].shape for feed in feeds])}",
            *(milliseconds(times[e]) if e in times else "-" for e in (OURS, *PEERS)),
            f"{ratio:.2f}",
            # On a longer run it would be lost in the noise.
            f"{timing.new_shape_cost(contenders[OURS], unseen) * 1e3:.2f}"
            if name == "single"
            else "",
            *(f"{errors[e]:.0e}" if e in errors else "-" for e in (OURS, PEERS[1])),
        )
        limit = max(checker.tolerance.limit(errors[PEERS[0]]), FAST * (precision == "fast"))
        wrong = set()
        for engine, run in contenders.items():
            faults = [f"samples {x!r} out of range" for x in checker.out_of_range(run, feeds)]
            if not errors[engine] <= limit:
                faults.append(f"is off by {errors[engine]:.1e}, over {limit:.1e},")
            for fault in faults:
                warn(f"{engine} {fault} on {case.name} {name}")
                wrong.add(engine)
        yield Row(case.name, name, ratio, OURS not in wrong)


def means(rows: list[Row]) -> Iterator[str]:
    cells = [row for row in rows if row.sample in ("single", "batch")]
    for title, names in GROUPS.items():
        if {*names} <= {row.model for row in cells}:
            mean = geometric_mean(row.ratio for row in cells if row.model in names)
            yield f"Geometric mean of single and batch, over {title}: {mean:.2f}"


def shapes(seen: list[tuple[int, ...]]) -> str:
    sizes = (sorted({min(axis), max(axis)}) for axis in zip(*seen, strict=True))
    return f"[{', '.join('-'.join(map(str, ends)) for ends in sizes)}]"


def milliseconds(seconds: float) -> str:
    return np.format_float_positional(seconds * 1e3, 3, fractional=False, trim="-")


def print_row(*cells: str) -> None:
    padded = (cell.ljust(width) for cell, width in zip(cells, COLUMNS.values(), strict=True))
    print(f"| {' | '.join(padded)} |", flush=True)


def warn(problem: str) -> None:
    print(f"{problem}.", file=sys.stderr)
