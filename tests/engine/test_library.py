import subprocess
import sys

LOAD_AROUND_A_LARGE_WEIGHT = """
import mmap
import numpy as np
from snoek_engine.backends.cpu.library import link, machine_code

code, kept = machine_code(["movement"])["movement"], []
for pages in (1, 2, 8, 32):
    kept += [mmap.mmap(-1, 4096) for _ in range(500)]  # fills the gaps that there are
    with mmap.mmap(-1, 4096 * pages):  # leaves one that only a small section fits
        kept.append(np.empty(3 << 30, np.uint8))
    kept.append(link(code))
"""


def test_the_kernels_load_after_a_weight_over_2_gib():
    """The weight's pages are never touched. A failure aborts, so it needs a process of its own."""
    subprocess.run([sys.executable, "-c", LOAD_AROUND_A_LARGE_WEIGHT], check=True)
