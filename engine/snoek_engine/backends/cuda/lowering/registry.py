"""The table of operators that have GPU kernels."""

from snoek_engine.backends.planned.lowering import Lowerings
from snoek_engine.backends.planned.movement import MOVEMENT

LOWERINGS = Lowerings(MOVEMENT)
lowers = LOWERINGS.lowers
