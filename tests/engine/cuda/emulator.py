"""Plays the CUDA backend's plans on the host, so that they are tested where there is no GPU.

The host's C++ compiler builds our kernels, with a block's threads taking turns. numpy stands in for
cuBLASLt and cuDNN. The arena starts as NaNs, and has guards at its ends.
"""

import ctypes
import re
import subprocess
import tempfile
from functools import cache
from pathlib import Path

import numpy as np

from snoek_engine.backends import Backend
from snoek_engine.backends.cuda.calls import REGION_BITS, Convolution, Launch
from snoek_engine.backends.cuda.lowering import lower_graph
from snoek_engine.backends.planned.views import View
from snoek_engine.operators.convolution import conv
from snoek_engine.program import no_shortcut

GUARD, POISON = 4096, 0xFF
CUDA = """
#include <math.h>
#include <ucontext.h>
#define __global__
#define __device__
#define __shared__ static
#define __launch_bounds__(n)
#define __align__(n) __attribute__((aligned(n)))
struct __align__(16) float4 { float x, y, z, w; };
static struct { unsigned x, y; } threadIdx, blockIdx, blockDim, gridDim;
template <class T> T min(T a, T b) { return a < b ? a : b; }
static float __int_as_float(int bits) { return __builtin_bit_cast(float, bits); }
static float __fmul_rn(float a, float b) { return a * b; }
static ucontext_t block, threads[1024];
static void __syncthreads() { swapcontext(threads + threadIdx.x, &block); }
static float __shfl_xor_sync(unsigned, float value, int step) {
    static float offered[1024];
    offered[threadIdx.x] = value, __syncthreads();
    return value = offered[threadIdx.x ^ step], __syncthreads(), value;
}
static char** given;
static unsigned finished;
template <class... A> struct Call {
    Call(void (*kernel)(A...), A... arguments) { kernel(arguments...), finished++; }
};
template <class... A> void call(void (*kernel)(A...)) {
    char** next = given;
    Call<A...>{kernel, *(A*)*next++...};
}
static void launch(void (*thread)(), int x, int y, int size, char** arguments, bool syncs) {
    static char stacks[1024][32768];
    given = arguments, gridDim.x = x, gridDim.y = y, blockDim.x = size;
    for (blockIdx.y = 0; blockIdx.y < y; blockIdx.y++)
        for (blockIdx.x = 0; blockIdx.x < x; blockIdx.x++) {
            for (finished = threadIdx.x = 0; threadIdx.x < size; threadIdx.x++) {
                if (!syncs) { thread(); continue; }
                ucontext_t* t = threads + threadIdx.x;
                getcontext(t), t->uc_link = &block;
                t->uc_stack = {stacks[threadIdx.x], 0, sizeof stacks[0]}, makecontext(t, thread, 0);
            }
            while (finished < size)
                for (threadIdx.x = 0; threadIdx.x < size; threadIdx.x++)
                    swapcontext(&block, threads + threadIdx.x);
        }
}
"""
ENTRY = """
extern "C" void launch_{0}(int x, int y, int size, char** arguments) {{
    launch([] {{ call({0}); }}, x, y, size, arguments, {1});
}}
"""
_folder = tempfile.TemporaryDirectory()


@cache
def built(source):
    names = re.findall(r"^KERNEL (?:__launch_bounds__\S+ )?(\w+)", source.code, re.MULTILINE)
    entries = "".join(ENTRY.format(name, int("__syncthreads" in source.code)) for name in names)
    path = Path(_folder.name) / f"{built.cache_info().currsize}.so"
    command = ["g++", "-xc++", "-", "-std=c++17", "-w", "-shared", "-fPIC", "-o", path]
    subprocess.run(command, input=CUDA + source.code + entries, text=True, check=True)
    return ctypes.CDLL(path)


def filled(size, contents=()):
    raw = np.full(size + 3 * GUARD, POISON, np.uint8)
    memory = raw[-raw.ctypes.data % GUARD :][: size + 2 * GUARD]
    for offset, values in contents:
        memory[GUARD + offset :][: values.size] = values
    return memory


class Emulator(Backend):
    """A backend that is its own workspace, and notes what it does."""

    def __init__(self, fast=False):
        super().__init__()
        self.calls, self.by_definition, self._fast = [], [], fast

    def compile(self, graph):
        return lower_graph(graph, self._fast, self._note)[0]

    def workspace(self, config):
        self.limit = self.terms = config.memory_limit
        self.loop_limit = config.loop_limit
        return self

    def shortcut(self, *_):
        return no_shortcut

    def spare_tokens(self, tokens):
        return -tokens % 8

    def _note(self, weights, step):
        self.by_definition.append(step.label.split()[0])
        return step

    def run(self, plan, arrays):
        arena, status = filled(plan.arena), filled(4, [(0, np.zeros(4, np.uint8))])
        constants = filled(plan.constants.size, plan.constants.contents())
        weights = filled(plan.weights.size, plan.weights.contents())
        self._regions = None, arena, weights, constants, status
        for view, array in zip(plan.inputs, arrays, strict=True):
            if view is not None:
                self._array(view)[...] = array
        for call in plan.calls:
            self.calls.append(call.kernel if isinstance(call, Launch) else type(call).__name__)
            compiled = not isinstance(call, Launch) or call.source in plan.weights.sources
            assert compiled, "a request would wait for the compiler"
            with np.errstate(all="ignore"):
                self._launch(call) if isinstance(call, Launch) else self._compute(call)
        assert (arena[:GUARD] == POISON).all()
        assert (arena[-GUARD:] == POISON).all()
        if status[GUARD]:
            return None
        return [(self._array(x) if isinstance(x, View) else x).copy() for x in plan.outputs]

    def _array(self, view):
        region, offset = divmod(view.address, 1 << REGION_BITS)
        strides = [stride * view.dtype.itemsize for stride in view.strides]
        return np.ndarray(view.shape, view.dtype, self._regions[region], GUARD + offset, strides)

    def _words(self, argument):
        if isinstance(argument, list):
            return np.concatenate([self._words(field) for field in argument])
        if isinstance(argument, View) and argument.address:
            region, offset = divmod(argument.address, 1 << REGION_BITS)
            argument = self._regions[region].ctypes.data + GUARD + offset
        return np.array([0 if argument is None or isinstance(argument, View) else argument])

    def _launch(self, call):
        words = [self._words(argument) for argument in call.arguments]
        pointers = (ctypes.c_void_p * len(words))(*(x.ctypes.data for x in words))
        entry = getattr(built(call.source), f"launch_{call.kernel}")
        entry(*(*call.grid, 1)[:2], call.threads, pointers)

    def _compute(self, call):
        out = self._array(call.out)
        if isinstance(call, Convolution):
            assert all(x.transpose((0, 2, 3, 1)).is_dense for x in call[:3])
            x, filters, slide = self._array(call.x), self._array(call.filters), call.window
            steps = {"strides": slide.strides, "dilations": slide.dilations}
            groups, pads = x.shape[1] // filters.shape[1], slide.before + slide.after
            y = conv(
                x, filters, call.bias and self._array(call.bias), group=groups, pads=pads, **steps
            )
            out[...] = np.maximum(y, 0) if call.bias else y
        else:
            for (_, rows, columns), (step, down, over) in (x[2:4] for x in call[:3]):
                assert step >= 0
                assert down >= columns if over == 1 else (down == 1 and over >= rows)
            y = self._array(call.a) @ self._array(call.b)
            y += self._array(call.bias) if call.bias else 0
            y += (
                self._array(call.out._replace(address=call.residual.address))
                if call.residual
                else 0
            )
            out[...] = np.maximum(y, 0) if call.relu else y
