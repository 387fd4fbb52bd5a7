"""Devices, and memory on them. An array on a GPU is one of CuPy's."""

from enum import StrEnum
from functools import cache
from importlib.util import find_spec
from typing import Any

import numpy as np

from snoek_engine.operators import Array
from snoek_proto import Unavailable

EXTRA = {"cupy": "CuPy", "nvmath": "nvmath-python", "cudnn": "nvidia-cudnn-frontend"}
OLD_DRIVER, NO_DEVICE = 35, 100  # CUDA's error codes


class DeviceType(StrEnum):
    CPU = "cpu"
    GPU = "gpu"


@cache
def load_cupy() -> Any:
    """CuPy, if it has a GPU to run on. Else Unavailable says what is missing."""
    if missing := [package for module, package in EXTRA.items() if find_spec(module) is None]:
        raise Unavailable(
            f"CUDA needs Snoek's cuda extra ({', '.join(missing)} not found). "
            'In its checkout, run: pip install ".[cuda]"'
        )
    try:
        import cupy
    except ImportError as error:
        raise Unavailable(f"CUDA needs CuPy, which does not load: {error}") from error
    if not (driver := cupy.cuda.runtime.driverGetVersion()):
        raise Unavailable("CUDA needs NVIDIA's driver, and none is installed.")
    try:
        cupy.cuda.runtime.getDeviceCount()
    except cupy.cuda.runtime.CUDARuntimeError as error:
        reasons = {
            OLD_DRIVER: f"a newer driver; this one is for CUDA {driver // 1000}",
            NO_DEVICE: "a GPU, and the driver finds none",
        }
        reason = reasons.get(error.status, f"a working GPU; the driver says {error}")
        raise Unavailable(f"CUDA needs {reason}.") from None
    return cupy


def gpu_count() -> int:
    """How many GPUs there are, or Unavailable if there is none to use."""
    return int(load_cupy().cuda.runtime.getDeviceCount())


def device_of(array: object) -> DeviceType:
    return DeviceType.GPU if type(array).__module__.startswith("cupy") else DeviceType.CPU


def on_host(array: Any) -> Any:
    return array.get() if device_of(array) is DeviceType.GPU else array


def copy_of(array: Any) -> Any:
    """A copy on the same device. It is complete, so any stream may read it."""
    if device_of(array) is DeviceType.CPU:
        return array.copy()
    with array.device:
        copy = array.copy()
        load_cupy().cuda.get_current_stream().synchronize()
    return copy


def write(target: Any, values: Any) -> None:
    """Copy between arrays of one shape, wherever each is."""
    if device_of(target) is DeviceType.CPU:
        target[...] = on_host(values)
        return
    with target.device:
        target[...] = load_cupy().asarray(values)
        load_cupy().cuda.get_current_stream().synchronize()


class Buffer:
    """Bytes on a device, which a tensor can be uploaded or attached to."""

    def __init__(self, memory: int | Array, device: DeviceType | str | None = None) -> None:
        """So many zeroed bytes, or the memory of a C-contiguous array, which is not copied.

        New bytes on a GPU are on CuPy's current one.
        """
        self.device = device_of(memory) if device is None else DeviceType(device)
        xp = load_cupy() if self.device is DeviceType.GPU else np
        array: Array = xp.zeros(memory, np.uint8) if isinstance(memory, int) else memory
        if device_of(array) is not self.device:
            raise ValueError(f"The array is on the {device_of(array)}, not the {self.device}.")
        if not array.flags.c_contiguous:
            raise ValueError(f"A buffer needs contiguous memory, got strides {array.strides}.")
        self._bytes = array.reshape(-1).view(np.uint8)

    @property
    def nbytes(self) -> int:
        return self._bytes.nbytes

    def view(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
        """The start of the buffer, as an array."""
        needed = int(np.prod(shape)) * dtype.itemsize
        if needed > self.nbytes:
            raise ValueError(
                f"A {dtype} tensor of shape {list(shape)} needs a buffer of {needed} bytes, "
                f"got {self.nbytes}."
            )
        return self._bytes[:needed].view(dtype).reshape(shape)
