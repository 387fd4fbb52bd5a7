"""Times each step of a model on the CPU, by playing its tapes a row at a time."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from statistics import median
from time import perf_counter
from typing import Any

import numpy as np
import onnx_ir as ir

from snoek_engine.backends import precision_on
from snoek_engine.backends.cpu.backend import CpuBackend
from snoek_engine.backends.cpu.calls.peak import Peak
from snoek_engine.backends.cpu.calls.player import Play
from snoek_engine.backends.cpu.library import library
from snoek_engine.backends.cpu.memory import Weights
from snoek_engine.backends.cpu.tape import Tape
from snoek_engine.backends.cpu.target import PANEL, ROWS
from snoek_engine.backends.cpu.workspace import Plan, Workspace, header_of, pieces
from snoek_engine.backends.planned.lowering import Lowered, Lowerings
from snoek_engine.backends.planned.staging import Staging
from snoek_engine.config import BackendType, WorkerConfig
from snoek_engine.executable import Executable
from snoek_engine.model import Model
from snoek_engine.operators import Array
from snoek_engine.pausing import Pause
from snoek_engine.program import HostStep, Step, label

LEAST_RUNS, MOST_RUNS = 3, 1000
PEAK_ROUNDS, PEAK_TRIES = 200_000, 20
IDLE_TRIES, TICK = 5, 1e-8
# The `work` of other families is only a guess at their cost.
MULTIPLYING = {"attention", "depthwise", "narrow", "paired", "product", "recurrent", "winograd"}

# By the identity of a row: its step, its work, and the row, so that no other takes its identity.
_Origins = dict[int, tuple[str, int, bytes]]


@dataclass(frozen=True)
class StepTime:
    label: str
    kernels: tuple[str, ...]  # none for a step that numpy runs
    seconds: float
    multiply_adds: int


@dataclass
class _Lap:
    seconds: float = 0
    multiply_adds: int = 0
    kernels: dict[str, None] = field(default_factory=dict)


def time_steps(
    model: Model, inputs: Mapping[str, Array], config: WorkerConfig, seconds: float
) -> list[StepTime]:
    """Medians, in the order of the run. A step that runs several times has their sum."""
    backend = _TimedBackend(precision_on(BackendType.CPU, config.precision) == "fast")
    executable = Executable(model, BackendType.CPU, config, backend.program(model))
    watch = _Stopwatch(config, backend.origins)
    call = executable.check(inputs, executable.next_key(0))
    executable.run(call, watch)
    runs, end = list[dict[str, _Lap]](), perf_counter() + seconds
    while len(runs) < LEAST_RUNS or (perf_counter() < end and len(runs) < MOST_RUNS):
        watch.laps = defaultdict(_Lap)
        executable.run(call, watch)
        runs.append(watch.laps)
    return [
        StepTime(step, (*lap.kernels,), median(x[step].seconds for x in runs), lap.multiply_adds)
        for step, lap in runs[0].items()
    ]


def peak_rate() -> float:
    """The float32 multiply-adds that one core can do in a second."""
    tape, workspace = Tape(0, 1), Workspace(WorkerConfig(threads=1))
    tape.add(Peak(tape.constant(np.ones(ROWS * PANEL, np.float32)).address, PEAK_ROUNDS))
    code = tape.constant(np.frombuffer(tape.rows[0], np.uint8))
    plan = Plan(code.address, tape.rows, 0, 0, 0, [], [], tape)

    def once() -> float:
        start = perf_counter()
        workspace.run(plan, [])
        return perf_counter() - start

    return PEAK_ROUNDS * ROWS * PANEL / min(once() for _ in range(PEAK_TRIES))


class _Stopwatch(Workspace):
    def __init__(self, config: WorkerConfig, origins: _Origins) -> None:
        super().__init__(config)
        self.pause = Pause(lambda: None)  # so that every tape comes to `_play_through`
        self.laps: dict[str, _Lap] = defaultdict(_Lap)
        self.counted, self._origins = 0.0, origins

    def count(self, step: str, seconds: float) -> _Lap:
        self.laps[step].seconds += seconds
        self.counted += seconds
        return self.laps[step]

    def _play_through(self, plan: Plan, play: Play) -> bool:
        def timed(team: Plan, piece: Play) -> tuple[float, int]:
            start = perf_counter()
            played = self._play_with_helpers(team, piece)
            return perf_counter() - start, played

        # A real run pays only once for the call and for its helpers, which outweigh a small step.
        teams, nothing = (replace(plan, work=0), plan), play._replace(rows=0)
        begun = perf_counter()
        idle = [min(timed(team, nothing)[0] for _ in range(IDLE_TRIES)) for team in teams]
        self.counted += perf_counter() - begun  # or a loop on the host would be charged for it
        for row, address, rows in pieces(plan):
            shared = header_of(row).chunks > 1
            seconds, played = timed(teams[shared], play._replace(tape=address, rows=rows))
            if played < 0:
                return False
            seconds = max(seconds - idle[shared], TICK)
            step, work, _ = self._origins.get(id(row), ("Changes of layout", 0, row))
            family, kernel = library().names[header_of(row).kernel]
            lap = self.count(step, seconds)
            lap.kernels[kernel] = None
            lap.multiply_adds += work * (family in MULTIPLYING)
        return True


class _NotingLowerings(Lowerings):
    def __init__(self, lowerings: Lowerings, origins: _Origins) -> None:
        super().__init__(lowerings)
        self.unrollings, self._origins = lowerings.unrollings, origins

    def lower(self, node: ir.Node, weights: Any) -> Lowered | None:
        if (lowered := super().lower(node, weights)) is None:
            return None
        step = label(node)

        def plan(tape: Tape, *operands: Any) -> Any:
            tape.listener = lambda row, work: self._origins.update({id(row): (step, work, row)})
            try:
                return lowered.plan(tape, *operands)
            finally:
                tape.listener = None

        return replace(lowered, plan=plan)


class _TimedBackend(CpuBackend):
    def __init__(self, fast: bool) -> None:
        super().__init__(fast)
        self.origins: _Origins = {}

    def _staging(self, weights: Weights) -> Staging:
        plain = super()._staging(weights)
        return replace(
            plain,
            lowerings=_NotingLowerings(plain.lowerings, self.origins),
            by_definition=lambda step: _TimedStep(plain.by_definition(step), step.label),
        )


class _TimedStep(Step):
    def __init__(self, step: Step, name: str) -> None:
        self.inputs, self.outputs, self._step, self._name = step.inputs, step.outputs, step, name

    def run(self, arrays: list[Any], workspace: Any) -> Sequence[Array]:
        inner, start = workspace.counted, perf_counter()
        outputs = self._step.run(arrays, workspace)
        # The steps of a loop's body have their own lines.
        lap = workspace.count(self._name, perf_counter() - start - (workspace.counted - inner))
        if not isinstance(self._step, HostStep):
            lap.kernels[type(self._step).__name__] = None
        return outputs
