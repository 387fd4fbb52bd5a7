"""Compiles all the kernels into one object file that needs neither numba nor Python.

It runs in a process of its own, so that servers never load numba, and writes to standard output.
numba only translates; LLVM then optimises everything once, for the chosen target.
"""

import gc
import os
import sys
import threading
import time
from collections.abc import Callable
from typing import Any, get_type_hints

import llvmlite.binding as llvm
from numba import cfunc, int64

from snoek_engine.backends.cpu.kernels import (
    blend,
    classical,
    elementwise,
    forest,
    levels,
    movement,
    product,
    ranking,
    recurrent,
    rows,
    sampling,
    slide,
    winograd,
)
from snoek_engine.backends.cpu.kernels.language import OPTIONS, inline, reader
from snoek_engine.backends.cpu.kernels.player import play
from snoek_engine.backends.cpu.target import TARGET, Target

KERNELS: list[Callable[[Any, int, int], int]] = [
    blend.blend,
    classical.couple,
    classical.distances,
    classical.lookup,
    classical.to_integer,
    elementwise.binary,
    elementwise.to_float,
    elementwise.unary,
    forest.forest,
    levels.level_range,
    levels.levels,
    movement.copy,
    movement.gather,
    movement.pad,
    product.batched_product,
    product.product,
    ranking.top_k,
    recurrent.lstm,
    rows.attention,
    rows.layer_norm,
    rows.packed_attention,
    rows.reduce,
    rows.softmax,
    sampling.arg_max,
    sampling.draw,
    sampling.noise,
    slide.slide,
    winograd.winograd,
]
LIBC = {"cos", "exp", "log", "sched_yield", "sqrt", "sqrtf"}


def _entry(kernel: Callable[[Any, int, int], int]) -> tuple[str, Any]:
    """A C function for the kernel, named after the record that it reads."""
    record = get_type_hints(kernel)["p"]
    read, body = reader(record), inline(kernel)

    def entry(arguments: int, arena: int, chunk: int, scratch: int) -> int:
        return body(read(arguments, arena), chunk, scratch) + 0  # a Status, as a plain integer

    return record.__name__, cfunc(int64(int64, int64, int64, int64), **OPTIONS)(entry)


def build(target: Target) -> bytes:
    entries = dict(map(_entry, KERNELS), Play=cfunc(int64(int64, int64), **OPTIONS)(play))
    module, *others = (llvm.parse_assembly(entry.inspect_llvm()) for entry in entries.values())
    for other in others:
        module.link_in(other)
    machine = target.machine()
    module.triple, module.data_layout = target.triple, str(machine.target_data)
    for symbol in (*module.functions, *module.global_variables):
        if not symbol.is_declaration:
            symbol.linkage = "internal"
    for name, entry in entries.items():
        function = module.get_function(entry.native_name)
        function.name, function.linkage = f"snoek_{name}", "external"

    options = llvm.create_pipeline_tuning_options(speed_level=3)
    passes = llvm.create_pass_builder(machine, options)
    passes.getModulePassManager().run(module, passes)
    needed = {f.name for f in module.functions if f.is_declaration and "llvm." not in f.name}
    if needed - LIBC:
        raise RuntimeError(f"A kernel can raise or allocate: it needs {sorted(needed - LIBC)}.")
    # The loader puts libc's addresses among the writable data, but reserves none for them.
    module.link_in(llvm.parse_assembly("@snoek_room = global [64 x i64] zeroinitializer"))
    return bytes(machine.emit_object(module))


def _end_with(parent: int) -> None:
    while os.getppid() == parent:
        time.sleep(0.2)
    os._exit(1)


if __name__ == "__main__":
    threading.Thread(target=_end_with, args=[os.getppid()], daemon=True).start()
    gc.disable()  # numba makes many objects, and this process ends soon
    triple, cpu = sys.argv[1:] or (None, None)
    sys.stdout.buffer.write(
        build(Target(TARGET.name, triple, cpu, "") if triple and cpu else TARGET)
    )
