"""The table of operators that have CPU kernels."""

from snoek_engine.backends.planned.lowering import Lowerings
from snoek_engine.backends.planned.movement import MOVEMENT

LOWERINGS = Lowerings(MOVEMENT)
lowers = LOWERINGS.lowers
