"""A worker's arena, and the playing of plans in it."""

import itertools
import os
import struct
from collections.abc import Generator
from contextvars import Context
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from snoek_engine.backends.cpu.calls import ARENA
from snoek_engine.backends.cpu.calls.player import Header, Play, team_bytes
from snoek_engine.backends.cpu.helpers import helpers
from snoek_engine.backends.cpu.library import library
from snoek_engine.backends.cpu.memory import allocate
from snoek_engine.backends.cpu.shortcut import shortcut
from snoek_engine.backends.cpu.target import SLACK
from snoek_engine.backends.planned.views import View
from snoek_engine.config import WorkerConfig
from snoek_engine.operators import Array
from snoek_engine.pausing import Pause
from snoek_engine.program import Names, Shortcut, no_shortcut

WORK_PER_THREAD = 2_500_000  # multiply-adds: about 50 us, which is what waking a thread costs
ARENA_KEPT = 256 * 2**20  # a larger arena is given back when a plan needs under a quarter of it
BINDINGS_KEPT = 4096
SHORTCUTS_KEPT = 256  # each keeps its plan

_HEADER = struct.Struct(f"{len(Header._fields)}q")
_COPY = np.ndarray.copy
_PLAY = struct.Struct(f"{len(Play._fields)}q")
_busy, _BUSY = allocate(8)  # the threads that are playing a tape, in the whole process
os.register_at_fork(after_in_child=lambda: _busy.fill(0))
_serials = itertools.count()


@dataclass(frozen=True)
class Plan:
    """A segment, for one set of input shapes. Any worker can play it."""

    tape: int
    rows: list[bytes]
    work: int
    arena: int
    scratch: int
    inputs: list[View | None]  # None where only the shape, or the value while planning, is read
    outputs: list[View | Array]
    keep: object  # whatever the tape points into
    serial: int = field(default_factory=_serials.__next__)


class _Binding(NamedTuple):
    """A plan's tensors in this arena."""

    inputs: list[tuple[int, Array]]
    outputs: list[Array]
    play: Play
    solo: bytes | None  # `play`, ready to pass, if the plan is for one thread


class Workspace:
    def __init__(self, config: WorkerConfig) -> None:
        self.limit, self.threads = config.memory_limit, config.threads
        self.loop_limit = config.loop_limit
        self.terms = self.limit, self.threads  # what its plans depend on
        self.pause: Pause | None = None
        self._play = library().play
        self._memory, self._address = allocate(0)
        self._touched = 0
        self._bindings: dict[int, _Binding] = {}
        self._shortcuts: dict[int, Shortcut] = {}

    def run(self, plan: Plan, arrays: list[Array]) -> list[Array] | None:
        """The plan's outputs, or None if a kernel refused its data."""
        inputs, outputs, play, solo = self._bindings.get(plan.serial) or self._bind(plan)
        for position, place in inputs:
            place[...] = arrays[position]
        if solo and self.pause is None:
            failed = self._play(solo, None) < 0
        else:
            failed = not self._play_through(plan, play)
        return None if failed else [*map(_COPY, outputs)]

    def shortcut(
        self, plan: Plan, names: Names, arrays: list[Array], is_size: list[bool]
    ) -> Shortcut:
        """`run`, for arrays of the same form as these. A plan for several threads needs none."""
        if plan.serial not in self._shortcuts:
            inputs, outputs, _, solo = self._bindings.get(plan.serial) or self._bind(plan)
            if solo is None:
                return no_shortcut
            if len(self._shortcuts) >= SHORTCUTS_KEPT:
                self._shortcuts.clear()
            ends, keep = (dict(inputs), outputs), (plan, self._memory)
            self._shortcuts[plan.serial] = shortcut(names, arrays, is_size, *ends, solo, keep)
        return self._shortcuts[plan.serial]

    def run_in_steps(
        self, plan: Plan, arrays: list[Array]
    ) -> Generator[float, None, list[Array] | None]:
        """The same, pausing after each row of the tape and the rows that repair it."""
        inputs, outputs, play, _ = self._bindings.get(plan.serial) or self._bind(plan)
        for position, place in inputs:
            place[...] = arrays[position]
        for done, (_, address, rows) in enumerate(all_pieces := pieces(plan)):
            if done:
                yield done / len(all_pieces)
            if self._play_with_helpers(plan, play._replace(tape=address, rows=rows)) < 0:
                return None
        return [*map(_COPY, outputs)]

    def _thread_count(self, plan: Plan) -> int:
        return max(1, min(self.threads, plan.work // WORK_PER_THREAD))

    def _bind(self, plan: Plan) -> _Binding:
        threads = self._thread_count(plan)
        size = plan.arena + threads * (plan.scratch + SLACK)
        if size > len(self._memory) or self._touched > max(ARENA_KEPT, 4 * size):
            # Pages cost nothing until they are touched, and room to grow keeps the touched ones.
            # The new context is free of the limit on arrays that a loop's body runs under.
            self._memory, self._address = Context().run(allocate, min(16 * size, size + 2**30))
            self._touched = 0
        if self._touched == 0 or size > ARENA_KEPT or len(self._bindings) >= BINDINGS_KEPT:
            self._bindings.clear()  # after a large plan, the next small one must come here
            self._shortcuts.clear()
        self._touched = max(self._touched, size)
        scratch = self._address + plan.arena
        play = Play(plan.tape, len(plan.rows), self._address, scratch, _BUSY)
        binding = self._bindings[plan.serial] = _Binding(
            [(i, self._array(view)) for i, view in enumerate(plan.inputs) if view is not None],
            [self._array(out) if isinstance(out, View) else out for out in plan.outputs],
            play,
            _PLAY.pack(*play) if threads == 1 else None,
        )
        return binding

    def _array(self, view: View) -> Array:
        return np.ndarray(view.shape, view.dtype, self._memory, view.address - ARENA)

    def _play_through(self, plan: Plan, play: Play) -> bool:
        """Play the whole tape, stopping whenever `pause` asks. False if a kernel refused."""
        while True:
            if self.pause is not None:
                self.pause.honour()
            played = self._play_with_helpers(plan, play)
            if played in (-1, play.rows):
                return played >= 0
            left = play.rows - played
            play = play._replace(tape=plan.tape + sum(map(len, plan.rows[:-left])), rows=left)

    def _play_with_helpers(self, plan: Plan, play: Play) -> int:
        flag = 0 if self.pause is None else self.pause.address
        threads = self._thread_count(plan)
        if threads > 1:
            threads = min(threads, self.threads - int(_busy.view(np.int64)[0]))
        if threads <= 1:
            return self._play(_PLAY.pack(*play[:-1], flag), None)
        # A helper may wake after the run has ended, so each run has its own counters.
        team, address = allocate(team_bytes(threads))
        tape, rows, arena, scratch = play[:4]
        own, *others = (
            _PLAY.pack(
                *(tape, rows, arena, scratch + thread * (plan.scratch + SLACK), _BUSY),
                *(thread, threads, address, self.threads, flag),
            )
            for thread in range(threads)
        )
        helpers().recruit(others, (plan, team, self._memory, self.pause))
        return self._play(own, None)


def pieces(plan: Plan) -> list[tuple[bytes, int, int]]:
    """Each ordinary row, where it is, and how many rows it makes with those that repair it."""
    found, address = list[tuple[bytes, int, int]](), plan.tape
    for row in plan.rows:
        if header_of(row).repairs:
            found[-1] = *found[-1][:2], found[-1][2] + 1
        else:
            found.append((row, address, 1))
        address += len(row)
    return found


def header_of(row: bytes) -> Header:
    return Header._make(_HEADER.unpack_from(row))
