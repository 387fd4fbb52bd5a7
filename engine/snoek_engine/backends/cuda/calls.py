"""What a plan consists of: launches of our kernels, and calls to cuBLASLt and cuDNN."""

from enum import IntEnum
from functools import cache
from importlib.resources import files
from typing import NamedTuple, TypeAlias

from snoek_engine.backends.planned.views import View
from snoek_engine.operators.windows import Window

NEST_LOOPS = 6
REGION_BITS = 56  # a planned address is a region, and an offset in the bits below


class Region(IntEnum):
    """What addresses count from, so that workers and GPUs share plans."""

    ARENA = 1
    WEIGHTS = 2
    CONSTANTS = 3  # those of one plan
    STATUS = 4  # an int32, which a kernel sets to refuse its data

    @property
    def base(self) -> int:
        return self << REGION_BITS


class Source(NamedTuple):
    """A file of `kernels/`, and the macros to compile it with."""

    file: str
    macros: tuple[tuple[str, str], ...]

    @classmethod
    def of(cls, file: str, **macros: object) -> "Source":
        return cls(file, tuple((name, str(value)) for name, value in macros.items()))

    @property
    def code(self) -> str:
        macros = (("NEST_LOOPS", NEST_LOOPS), *self.macros)
        defined = "".join(f"#define {name} {value}\n" for name, value in macros)
        return defined + _read("common") + _read(self.file)

    @property
    def options(self) -> tuple[str, ...]:
        """A chain rounds after each operator, as its definition does: a Floor may follow."""
        return "--std=c++17", f"--fmad={str(self.file != 'elementwise').lower()}"


@cache
def _read(file: str) -> str:
    return (files(__package__) / "kernels" / f"{file}.cu").read_text()


# A view or None stands for its address, and a list for a struct.
Field: TypeAlias = int | float | View | None
Argument: TypeAlias = Field | list[Field]


class Launch(NamedTuple):
    source: Source
    kernel: str
    grid: tuple[int, ...]
    threads: int
    arguments: tuple[Argument, ...]


class Product(NamedTuple):
    """out = a @ b + bias + residual, over [batch, rows, columns]. The residual lies as `out` does.

    Each operand's matrices have no gaps along one of their axes, and `out`'s along its rows.
    """

    a: View
    b: View
    out: View
    bias: View | None = None
    residual: View | None = None
    relu: bool = False


class Convolution(NamedTuple):
    """Over two spatial axes, with the channels last in memory. A Relu follows any bias."""

    x: View
    filters: View
    out: View
    window: Window
    bias: View | None


Call: TypeAlias = Launch | Product | Convolution
