"""Give the memory of graphs and weights that are no longer used back to the system."""

import ctypes
import gc
import sys

# glibc keeps what is freed in the middle of its heaps. Other C libraries have no such call.
_trim = getattr(ctypes.CDLL(None), "malloc_trim", None) if sys.platform == "linux" else None


def release_memory() -> None:
    """It walks every object that `gc.freeze` has not put aside."""
    gc.collect()  # graphs are full of cycles
    if _trim is not None:
        _trim(0)
