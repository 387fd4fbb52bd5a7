"""Instructions that this processor may lack: each is what its primitive compiles to."""

import llvmlite.binding as llvm
import pytest
from llvmlite import ir

from snoek_engine.backends.cpu.kernels import words
from snoek_engine.backends.cpu.target import COMPILING_FOR, Target

X86, ARM = "x86_64-unknown-linux-gnu", "aarch64-unknown-linux-gnu"
AVX512 = Target("avx512", X86, "x86-64-v4", "+avx512bw")
AVX512_VNNI = Target("avx512", X86, "x86-64-v4", "+avx512bw,+avx512vnni")
AVX_VNNI = Target("avx2", X86, "x86-64-v3", "+avx2,+avxvnni")
NEON = Target("neon", ARM, "generic", "+dotprod")

# The sums arrive in register 0, the inputs in 1 and the weights in 2. Order says which is signed.
EXPECTED = [
    (AVX512_VNNI, 16, words.dot_bytes, "vpdpbusd %zmm2, %zmm1, %zmm0"),
    (AVX512_VNNI, 16, words.dot_shorts, "vpdpwssd %zmm2, %zmm1, %zmm0"),
    (AVX_VNNI, 8, words.dot_bytes, "{vex} vpdpbusd %ymm2, %ymm1, %ymm0"),
    (AVX_VNNI, 8, words.dot_shorts, "{vex} vpdpwssd %ymm2, %ymm1, %ymm0"),
    (AVX512, 16, words.dot_halves, "vpmaddubsw %zmm2, %zmm1, %zmm1"),
    (AVX512, 16, words.dot_shorts, "vpmaddwd %zmm2, %zmm1, %zmm1"),
    (NEON, 4, words.dot_bytes, "sdot v0.4s, v1.16b, v2.16b"),
]


@pytest.mark.parametrize(("target", "lanes", "primitive", "instruction"), EXPECTED)
def test_a_primitive_is_its_instruction(monkeypatch, target, lanes, primitive, instruction):
    monkeypatch.setattr(words, "SIGNED_BYTES", target is NEON)
    module, vector = ir.Module(), ir.VectorType(ir.IntType(32), lanes)
    function = ir.Function(module, ir.FunctionType(vector, [vector] * 3), "dot")
    builder, token = ir.IRBuilder(function.append_basic_block()), COMPILING_FOR.set(target)
    builder.ret(primitive(builder, vector, *function.args))
    COMPILING_FOR.reset(token)
    assembly = target.machine().emit_assembly(llvm.parse_assembly(str(module)))
    assert instruction in " ".join(assembly.split())
