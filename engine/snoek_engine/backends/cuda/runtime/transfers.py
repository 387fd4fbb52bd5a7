"""Copies between the host and a GPU. Pinned memory moves six times as fast as the usual kind."""

import math
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import cupy
import numpy as np

from snoek_engine.operators import Array

LEAST_PINNED = 64 * 2**10  # bytes; smaller copies go with the command itself
MOST_PINNED = 512 * 2**20  # that callers may hold at once, since it cannot be swapped out
CHUNK = 2 * 2**20
MOST_COPIERS = 4
BY_ADDRESS, PINNED = cupy.cuda.runtime.memcpyDefault, cupy.cuda.runtime.memoryTypeHost

_lent: dict[int, int] = {}  # sizes by address
_pooled: dict[int, int] = {}
_lending = threading.Lock()
_copiers = ThreadPoolExecutor(MOST_COPIERS, "snoek-copy")


def host_array(shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
    """An uninitialised array, which is pinned if that pays and not too much is."""
    size = math.prod(shape) * dtype.itemsize
    if size < LEAST_PINNED or dtype.hasobject:
        return np.empty(shape, dtype)
    with _lending:
        if size + sum(_lent.copy().values()) > MOST_PINNED:  # finalisers take no lock
            return np.empty(shape, dtype)
        if sum(_pooled.values()) > MOST_PINNED:  # the pool would keep blocks of every size
            cupy.get_default_pinned_memory_pool().free_all_blocks()
            _pooled.clear()
        memory = cupy.cuda.alloc_pinned_memory(size)
        _lent[memory.ptr] = _pooled[memory.ptr] = size
    # Every view keeps `lease` alive, since numpy looks no further for a base than an array.
    lease = np.frombuffer(memory, np.uint8, size)
    weakref.finalize(lease, _give_back, memory)
    return lease.view(dtype).reshape(shape)


def _give_back(memory: Any) -> None:
    del _lent[memory.ptr]


def copy(target: int, source: int, size: int, stream: Any) -> None:
    if size:
        cupy.cuda.runtime.memcpyAsync(target, source, size, BY_ADDRESS, stream.ptr)


def upload(array: Any, address: int, stream: Any, threads: int) -> object:
    """Queue a copy of an array from anywhere. Keep what this returns until the copy is done."""
    if isinstance(array, cupy.ndarray):
        array = cupy.ascontiguousarray(cupy.asarray(array))
        copy(address, array.data.ptr, array.nbytes, stream)
        return array
    array = np.ascontiguousarray(array)
    source, threads = array.ctypes.data, min(threads, MOST_COPIERS, array.nbytes // CHUNK)
    if threads < 2 or cupy.cuda.runtime.pointerGetAttributes(source).type == PINNED:
        copy(address, source, array.nbytes, stream)
        return array
    # The driver would stage it too, but on one thread.
    values = array.reshape(-1).view(np.uint8)
    staged, device = host_array(values.shape, values.dtype), cupy.cuda.Device()

    def send(first: int) -> None:
        device.use()
        for start in range(first * CHUNK, len(values), threads * CHUNK):
            chunk = staged[start : start + CHUNK]
            chunk[:] = values[start : start + CHUNK]
            copy(address + start, chunk.ctypes.data, len(chunk), stream)

    list(_copiers.map(send, range(threads)))
    return staged


def download(address: int, shape: tuple[int, ...], dtype: np.dtype[Any], stream: Any) -> Array:
    """An array that has its values once the stream is synchronised."""
    array = host_array(shape, dtype)
    copy(array.ctypes.data, address, array.nbytes, stream)
    return array
