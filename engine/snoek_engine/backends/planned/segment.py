"""A run of nodes that plays as one native call."""

import logging
from collections.abc import Callable, Sequence
from functools import cache, cached_property, lru_cache
from typing import Any

import onnx_ir as ir

from snoek_engine.backends.planned.planning import Planner
from snoek_engine.operators import Array
from snoek_engine.program import (
    HostStep,
    Names,
    Program,
    Run,
    Shortcut,
    Step,
    Steps,
    constant,
    no_shortcut,
)

log = logging.getLogger(__name__)

PLANS_KEPT = 256  # for each segment
MOST_UNROLLED = 4096  # the calls that one loop may put on a tape, and so its iterations


class Unpack(Step):
    """Rebuilds weights that are kept only in packed form, just before a definition needs them."""

    def __init__(self, weights: ir.Value) -> None:
        self.inputs, self.outputs = [], [weights]

    def run(self, arrays: list[Any], workspace: Any) -> list[Any]:
        return [constant(self.outputs[0])]


class Segment(Step):
    """Planned when it is reached, for its inputs' shapes and any values that it reads as sizes.

    Where planning or a kernel declines, the nodes run through their definitions instead. Those
    give the result for shapes that no kernel covers, or else say what is wrong with the input.
    A segment that unrolls loops has `rolled` to run instead: the same nodes, but for those loops.
    """

    def __init__(
        self,
        planner: Planner,
        by_definition: Callable[[HostStep], Step],
        rolled: Callable[[], Program] | None = None,
    ) -> None:
        self.planner, self._rolled = planner, rolled and cache(rolled)
        self.inputs = self._given = planner.inputs
        self.outputs, self._by_definition = planner.outputs, by_definition
        self._steps = [member.step for member in planner.members]
        self._warned = False
        self._is_size = [value in planner.sizes for value in planner.inputs]
        self.steady = not any(self._is_size) and rolled is None
        self._plan = lru_cache(PLANS_KEPT)(planner.plan)

    def run(self, arrays: list[Any], workspace: Any, plan: Any = None) -> Sequence[Array]:
        plan = plan or self._plan_for(arrays, workspace)
        outputs = None if plan is None else workspace.run(plan, arrays)
        return self._run_on_host(arrays, workspace) if outputs is None else outputs

    def run_in_steps(self, arrays: list[Any], workspace: Any) -> Steps:
        plan = self._plan_for(arrays, workspace)
        outputs = None if plan is None else (yield from workspace.run_in_steps(plan, arrays))
        return self._run_on_host(arrays, workspace) if outputs is None else outputs

    def for_one_form(self) -> Run:
        plan = None

        def run(arrays: list[Any], workspace: Any) -> Sequence[Array]:
            nonlocal plan
            plan = plan or self._plan_for(arrays, workspace)
            return self.run(arrays, workspace, plan)

        return self.run if any(self._is_size) else run

    def shortcut(self, names: Names, arrays: list[Any], workspace: Any) -> Shortcut:
        plan = self._plan_for(arrays, workspace)
        return (
            no_shortcut if plan is None else workspace.shortcut(plan, names, arrays, self._is_size)
        )

    def _run_on_host(self, arrays: list[Any], workspace: Any) -> Sequence[Array]:
        if self._rolled is not None:
            return self._rolled().run(arrays, workspace)
        outputs = self._on_host.run(arrays, workspace)
        if not self._warned:
            self._warned, shapes = True, ", ".join(str(list(array.shape)) for array in arrays)
            log.warning(
                "No kernel covers shapes %s, so %d nodes from %s run one by one, which is slower.",
                *(shapes, len(self._steps), self._steps[0].label),
            )
        return outputs

    @cached_property
    def _on_host(self) -> Program:
        steps: list[Step] = []
        for step in self._steps:
            packed = (v for v in step.inputs if v and isinstance(v.const_value, ir.LazyTensor))
            steps += [*map(Unpack, packed), self._by_definition(step)]
        return Program(self._given, self.outputs, steps)

    def _plan_for(self, arrays: list[Any], workspace: Any) -> Any:
        if self._rolled is not None and workspace.loop_limit < MOST_UNROLLED:
            return None  # only the host counts iterations
        forms = []
        for position, array in enumerate(arrays):
            content = array.tobytes() if self._is_size[position] else None
            forms.append((array.shape, array.dtype, content))
        return self._plan(workspace.terms, *forms)
