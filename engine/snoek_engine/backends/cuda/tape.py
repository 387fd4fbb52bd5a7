"""Records the calls for one set of shapes."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain

import numpy as np

from snoek_engine.backends.cuda.calls import (
    NEST_LOOPS,
    Argument,
    Call,
    Field,
    Launch,
    Region,
    Source,
)
from snoek_engine.backends.cuda.expressions import EACH, macros
from snoek_engine.backends.cuda.weights import ALIGNMENT, Block, Weights
from snoek_engine.backends.planned.arena import Arena, NoKernel
from snoek_engine.backends.planned.planning import Form, Planner, Values
from snoek_engine.backends.planned.views import Shape, View, loops
from snoek_engine.operators import Array

THREADS = 256
MOST_CONSTANTS = 2**20  # bytes in one plan, of the hundreds that are kept
MOST_ITEMS = 2**31 - 1  # kernels count in 32 bits
STATUS = View(None, Region.STATUS.base, (), (), np.dtype(np.int32))
ITEMS = {1: "char", 2: "short", 4: "int", 8: "i64"}  # by size, for moving any type
COPIES = {
    size: Source.of("elementwise", **macros("return v0;", [item], item))
    for size, item in ITEMS.items()
}


class Tape(Arena):
    def __init__(self, limit: int) -> None:
        super().__init__(limit, Region.ARENA.base, ALIGNMENT)
        self.calls: list[Call] = []
        self.constants = Block(Region.CONSTANTS)

    def constant(self, array: Array) -> View:
        if self.constants.size + array.nbytes > MOST_CONSTANTS:
            raise NoKernel("the plan would keep too much")
        return self.constants.store(array)

    def launch(
        self, source: Source, kernel: str, grid: Shape, threads: int, *arguments: Argument
    ) -> None:
        if grid[0] > MOST_ITEMS or math.prod(grid[1:]) > 2**16 - 1:
            raise NoKernel("the grid is too large")
        if 0 not in grid:
            self.calls.append(Launch(source, kernel, grid, threads, arguments))

    def for_each(
        self, count: int, source: Source, kernel: str, *arguments: Argument, each: int = 1
    ) -> None:
        """Launch a thread for each so many of `count` items."""
        if count > MOST_ITEMS:
            raise NoKernel("a tensor is too large")
        self.launch(source, kernel, (-(-count // (THREADS * each)),), THREADS, *arguments)

    def map(self, source: Source, target: View, *operands: View) -> View:
        """Run an elementwise kernel. An operand may be the target itself."""
        strides = (x.broadcast(target.shape).strides for x in (target, *operands))
        arguments = target, list[Field](operands), nest(target.shape, *strides), target.size
        self.for_each(target.size, source, "elementwise", *arguments, each=EACH)
        return target

    def copy(self, source: View, target: View) -> View:
        return self.map(COPIES[target.dtype.itemsize], target, source)


def nest(shape: Shape, *strides: Shape) -> list[Field]:
    """The kernels' struct of that name."""
    merged = loops(shape, *strides)
    if len(merged) > NEST_LOOPS:
        raise NoKernel("there are too many axes")
    unused = (NEST_LOOPS - len(merged)) * (1 + len(strides))
    return [len(merged), *chain.from_iterable(merged), *[0] * unused]


@dataclass(frozen=True, eq=False)
class Plan:
    """A segment, for one set of input shapes. Any worker can play it, on any GPU."""

    calls: Sequence[Call]
    arena: int
    constants: Block
    weights: Weights
    inputs: list[View | None]  # None where only the shape, or the value while planning, is read
    outputs: list[View | Array]
    leaving: list[bool]  # for each output, whether it goes to the model's caller


class CudaPlanner(Planner):
    _weights: Weights

    def plan(self, terms: int, *forms: Form) -> Plan | None:
        tape = Tape(terms)
        if (ends := self._trace(Values(tape, self), forms)) is None:
            return None
        leaving = [value in self._weights.results for value in self.outputs]
        return Plan(tape.calls, tape.arena, tape.constants, self._weights, *ends, leaving)
