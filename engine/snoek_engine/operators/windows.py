"""The geometry of a kernel that slides over spatial axes, for convolutions and pools."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any, Literal, TypeAlias

from pydantic import NonNegativeInt, PositiveInt

from snoek_engine.operators.limits import OBJECT_BYTES, check_size
from snoek_engine.operators.registry import Array, namespace

AutoPad: TypeAlias = Literal["NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"]
Steps: TypeAlias = Sequence[PositiveInt]
Pads: TypeAlias = Sequence[NonNegativeInt]


@dataclass(frozen=True)
class Window:
    """One entry per spatial axis. With `ceil_mode`, the last window may reach past `after`."""

    kernel: tuple[int, ...]
    strides: tuple[int, ...]
    dilations: tuple[int, ...]
    before: tuple[int, ...]
    after: tuple[int, ...]
    output: tuple[int, ...]

    def reach(self, axis: int) -> int:
        """How many padded positions the windows cover, from the first to the last."""
        last = (self.output[axis] - 1) * self.strides[axis]
        return last + (self.kernel[axis] - 1) * self.dilations[axis] + 1

    def taps(self, axis: int) -> list[slice]:
        """For each kernel position on one axis, the padded positions that it visits."""
        check_size(self.kernel[axis] * OBJECT_BYTES)
        stride, dilation = self.strides[axis], self.dilations[axis]
        starts = range(0, self.kernel[axis] * dilation, dilation)
        return [slice(start, start + self.output[axis] * stride, stride) for start in starts]

    def all_taps(self) -> Iterator[tuple[Any, ...]]:
        """For each kernel position, in row-major order, an index into the padded tensor."""
        check_size(math.prod(self.kernel) * OBJECT_BYTES)
        return product([...], *map(self.taps, range(len(self.kernel))))

    def pad(self, x: Array, fill: float = 0, only: int | None = None) -> Array:
        """x with enough padding for every window, on all spatial axes or only one."""
        widths = [
            (before, max(0, self.reach(axis) - before - x.shape[2 + axis]))
            if only in (None, axis)
            else (0, 0)
            for axis, before in enumerate(self.before)
        ]
        if not any(map(any, widths)):
            return x
        return namespace(x).pad(x, [(0, 0), (0, 0), *widths], constant_values=fill)


def per_axis(name: str, values: Sequence[int] | None, count: int, least: int) -> tuple[int, ...]:
    """An attribute of `count` values, none below `least`, which is also its default."""
    if not values:
        return (least,) * count
    if len(values) != count or min(values) < least:
        raise ValueError(f"{name} needs {count} values of at least {least}, got {list(values)}")
    return tuple(values)


def split_padding(total: int, auto_pad: str) -> tuple[int, int]:
    """Padding before and after. SAME_UPPER puts the odd one after, all else before."""
    half = total // 2
    return (half, total - half) if auto_pad == "SAME_UPPER" else (total - half, half)


def window(
    spatial_shape: Sequence[int],
    kernel_shape: Sequence[int],
    *,
    strides: Sequence[int] | None = None,
    dilations: Sequence[int] | None = None,
    pads: Sequence[int] | None = None,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
) -> Window:
    """Resolve and check ONNX's window attributes for an input of this size."""
    rank = len(spatial_shape)
    if not rank or len(kernel_shape) != rank:
        raise ValueError(
            f"a kernel of shape {list(kernel_shape)} needs an input with batch, channel and "
            f"{len(kernel_shape) or 'some'} spatial axes, got spatial shape {list(spatial_shape)}"
        )
    kernel = per_axis("kernel_shape", kernel_shape, rank, 1)
    strides = per_axis("strides", strides, rank, 1)
    dilations = per_axis("dilations", dilations, rank, 1)
    pads = per_axis("pads", pads if auto_pad == "NOTSET" else None, 2 * rank, 0)
    axes = []
    for axis, (size, stride) in enumerate(zip(spatial_shape, strides, strict=True)):
        span = (kernel[axis] - 1) * dilations[axis] + 1
        before, after = pads[axis], pads[rank + axis]
        if auto_pad.startswith("SAME"):
            needed = (size - 1) // stride * stride + span - size
            before, after = split_padding(max(0, needed), auto_pad)
        steps, rest = divmod(before + size + after - span, stride)
        if ceil_mode and auto_pad == "NOTSET":
            steps += rest > 0
            steps -= steps * stride >= before + size  # no window starts in the trailing padding
        if steps < 0:
            raise ValueError(
                f"spatial axis {axis} needs a size of at least {max(1, span - before - after)} "
                f"for a window of {span}, got {size}"
            )
        axes.append((before, after, steps + 1))
    return Window(kernel, strides, dilations, *zip(*axes, strict=True))
