"""Give the memory of graphs and weights that are no longer used back to the system."""

import ctypes
import gc
import sys

# glibc keeps what is freed in the middle of its heaps. Other C libraries have no such calls.
_libc = ctypes.CDLL(None) if sys.platform == "linux" else None
_trim, _tune = (getattr(_libc, name, None) for name in ("malloc_trim", "mallopt"))
_M_ARENA_MAX = -8


def share_heaps() -> None:
    """Or threads that come and go start up to eight for each core, whose ends no trim frees."""
    if _tune is not None:
        _tune(_M_ARENA_MAX, 2)


def release_memory() -> None:
    """It walks every object that `gc.freeze` has not put aside."""
    gc.collect()  # graphs are full of cycles
    if _trim is not None:
        _trim(0)
