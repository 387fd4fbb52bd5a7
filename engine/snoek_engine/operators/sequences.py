"""Sequences and optionals. An optional is its own value, or else NOTHING."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import repeat
from typing import Any, Literal, Self

import numpy as np
import onnx_ir as ir

from snoek_engine.operators.arguments import Flag, checked_axis, integers, joined, scalar
from snoek_engine.operators.limits import OBJECT_BYTES, check_size, count_iterations
from snoek_engine.operators.registry import Array, Subgraph, operand, operator
from snoek_engine.operators.shapes import split_up


@dataclass(frozen=True)
class Container:
    """The type of a sequence or an optional. Without a `dtype`, none is taken for a tensor."""

    kind: Literal["seq", "optional"]
    elem_type: Any
    dtype = denotation = None

    def __str__(self) -> str:
        return f"{self.kind}({self.elem_type})"


@dataclass(frozen=True, eq=False)
class Sequence:
    """It has enough of an array's interface to pass between steps."""

    tensors: tuple[Array, ...]
    nbytes: int
    dtype = np.dtype(object)

    @classmethod
    def of(cls, tensors: Iterable[Array]) -> Self:
        held = tuple(tensors)
        return cls(held, sum(map(footprint, held)))

    @property
    def shape(self) -> tuple[int]:
        return (len(self.tensors),)

    def copy(self) -> Self:
        return self  # it never changes, and never leaves the model

    def place(self, position: Array | None, end: int) -> int:
        """The position counted from the front. It may be at most `end`, which is the default."""
        length = len(self.tensors)
        index: int = end if position is None else scalar(position, "position")
        if not -length <= index <= end or end < 0:
            raise ValueError(f"position {index} is out of range for a sequence of {length}")
        return index + length if index < 0 else index


NOTHING = Sequence((), 0)


def footprint(x: Array) -> int:
    return x.nbytes + OBJECT_BYTES


def _first(node: ir.Node) -> Any:
    return operand(node).type


def _sequence_of_first(node: ir.Node) -> list[Container]:
    return [Container("seq", _first(node))]


def _element(node: ir.Node) -> list[Any]:
    return [_first(node).elem_type]


def _empty(node: ir.Node) -> list[Container]:
    return [Container("seq", ir.TensorType(ir.DataType(node.attributes.get_int("dtype", 1))))]


def _inserted(node: ir.Node) -> list[Any]:
    if (given := operand(node, 1).type) != _first(node).elem_type:
        raise ValueError(f"a {_first(node)} cannot take a tensor of {given}")
    return [_first(node)]


@operator("SequenceEmpty", host=True, types=_empty)
def sequence_empty(*, dtype: int = 1) -> Sequence:
    return Sequence.of(())


@operator("SequenceConstruct", host=True, types=_sequence_of_first)
def sequence_construct(first: Array, /, *rest: Array) -> Sequence:
    return Sequence.of((first, *rest))


@operator("SequenceLength", host=True)
def sequence_length(sequence: Sequence, /) -> Array:
    return np.array(len(sequence.tensors), np.int64)


@operator("SequenceAt", host=True, types=_element)
def sequence_at(sequence: Sequence, position: Array, /) -> Array:
    return sequence.tensors[sequence.place(position, len(sequence.tensors) - 1)]


@operator("SequenceInsert", host=True, types=_inserted)
def sequence_insert(sequence: Sequence, x: Array, position: Array | None = None, /) -> Sequence:
    held, at = sequence.tensors, sequence.place(position, len(sequence.tensors))
    return Sequence(held[:at] + (x, *held[at:]), sequence.nbytes + footprint(x))  # noqa: RUF005 (faster)


@operator("SequenceErase", host=True)
def sequence_erase(sequence: Sequence, position: Array | None = None, /) -> Sequence:
    held, at = sequence.tensors, sequence.place(position, len(sequence.tensors) - 1)
    return Sequence(held[:at] + held[at + 1 :], sequence.nbytes - footprint(held[at]))


@operator("SplitToSequence", host=True, types=_sequence_of_first)
def split_to_sequence(
    x: Array, split: Array | None = None, /, *, axis: int = 0, keepdims: Flag = 1
) -> Sequence:
    size = x.shape[checked_axis(axis, x.ndim)]
    if split is not None and split.ndim:
        sizes = integers(split)
    elif (part := 1 if split is None else scalar(split, "split")) > 0:
        check_size(size // part * OBJECT_BYTES)
        sizes = [min(part, size - start) for start in range(0, size, part)]
    else:
        raise ValueError(f"split must be positive, got {part}")
    if not sizes and size:
        raise ValueError(f"the split needs sizes that add up to {size}, got none")
    parts = split_up(x, sizes, axis=axis, outputs=len(sizes)) if sizes else []
    return Sequence.of(y if keepdims or split is not None else y.squeeze(axis) for y in parts)


@operator("ConcatFromSequence", host=True, types=_element)
def concat_from_sequence(sequence: Sequence, /, *, axis: int, new_axis: Flag = 0) -> Array:
    if not sequence.tensors:
        raise ValueError("the sequence must not be empty")
    return joined(sequence.tensors, axis, new_axis=bool(new_axis))


@operator("SequenceMap", host=True)
def sequence_map(first: Sequence, /, *rest: Sequence | Array, body: Subgraph) -> list[Sequence]:
    lengths = [len(x.tensors) for x in (first, *rest) if isinstance(x, Sequence)]
    if len(set(lengths)) > 1:
        raise ValueError(f"the sequences need the same length, got {lengths}")
    count_iterations(lengths[0])
    others = (x.tensors if isinstance(x, Sequence) else repeat(x) for x in rest)
    rows = Rows(len(body.outputs))
    for inputs in zip(first.tensors, *others, strict=False):
        rows.append(body(*inputs))
    return [Sequence.of(column) for column in rows.columns]


class Rows:
    """What a loop gathers from its iterations, which together must stay within the limit."""

    def __init__(self, width: int) -> None:
        self.columns: list[list[Array]] = [[] for _ in range(width)]
        self._bytes = 0

    def append(self, row: Iterable[Array]) -> None:
        for column, x in zip(self.columns, row, strict=True):
            column.append(x)
            self._bytes += footprint(x)
        check_size(self._bytes)


def _optional(node: ir.Node) -> list[Container]:
    if node.inputs:
        return [Container("optional", _first(node))]
    stated = node.attributes["type"].value.type if "type" in node.attributes else None
    if isinstance(stated, ir.SequenceType) and isinstance(stated.elem_type, ir.TensorType):
        stated = Container("seq", stated.elem_type)
    if not isinstance(stated, ir.TensorType | Container):
        raise ValueError("an optional needs an input, or the type of a tensor or a sequence")
    return [Container("optional", stated)]


def required(kind: Any) -> Any:
    """The type of an optional's value. Any other type is itself."""
    return kind.elem_type if isinstance(kind, Container) and kind.kind == "optional" else kind


@operator("Optional", host=True, types=_optional)
def optional(x: Any = None, /, *, type: object = None) -> Any:
    return NOTHING if x is None else x


@operator("OptionalHasElement", host=True, shapes=lambda _: [[]])
def optional_has_element(x: Any = None, /) -> Array:
    return np.array(x is not None and x is not NOTHING)


@operator("OptionalGetElement", host=True, types=lambda node: [required(_first(node))])
def optional_get_element(x: Any, /) -> Any:
    if x is NOTHING:
        raise ValueError("the optional is empty")
    return x
