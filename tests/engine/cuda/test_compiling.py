"""NVRTC needs no GPU, so every kernel is compiled wherever the tests run."""

from pathlib import Path

import numpy as np
import pytest

from snoek_engine import load_model
from snoek_engine.backends.cuda import calls, expressions
from snoek_engine.backends.cuda.lowering import lower_graph
from tests.engine.cuda.test_calls import ATTENTION, CLEARED, heads
from tests.engine.graphs import ints, model_of, normal

nvrtc = pytest.importorskip("cuda.bindings.nvrtc", reason="NVRTC is installed only on Linux")

ARITY = {"Not": 1, "Cast": 1, "Where": 3}
LOGIC = {"And", "Not", "Or", "Xor"}


def sources_of(*arguments, **options):
    graph = load_model(model_of(*arguments, **options)).graph
    return lower_graph(graph, False, lambda _, step: pytest.fail(step.label))[1].sources


def every_source():
    rng, x = np.random.default_rng(0), np.zeros(3, np.float32)
    inputs = heads(rng, 2, 2, 4, 4) | {"mask": x[:2]}
    sources = sources_of(ATTENTION.format(CLEARED), inputs, {"root": 2.0, "zero": 0.0})
    inputs = {"x": normal(rng, 1, 1, 3, 3), "at": ints(0)}
    nodes = "a = Conv(x, w) b = Elu(a) y = Gather(b, at)"
    sources |= sources_of(nodes, inputs, {"w": inputs["x"]})
    calls = [
        name.replace("GeluTanh", 'Gelu<approximate = "tanh">') + "(x)"
        for name in expressions.ACTIVATIONS
    ]
    for name, code in (expressions.FOR_FLOATS | expressions.FOR_ANY_TYPE).items():
        operands = ["c" if name in LOGIC else "x"] * ARITY.get(name, 1 + ("{1}" in code))
        operands[0] = "c" if name == "Where" else operands[0]
        calls.append(f"{name}{'<to = 9>' * (name == 'Cast')}({', '.join(operands)})")
    nodes = " ".join(f"y{i} = {call}" for i, call in enumerate(calls))
    outputs = [f"y{i}" for i in range(len(calls))]
    return sources | sources_of(nodes, {"x": x, "c": x > 0}, outputs=outputs, opset=24)


@pytest.mark.parametrize("architecture", ["sm_75", "sm_120"])
def test_every_kernel_compiles_without_a_warning(architecture):
    sources = every_source()
    files = {path.stem for path in Path(calls.__file__).parent.glob("kernels/*.cu")}
    assert {source.file for source in sources} == files - {"common"}
    if architecture != "sm_75":  # the oldest that CUDA 13 has
        sources = {source.file: source for source in sources}.values()
    for source in sources:
        _, program = nvrtc.nvrtcCreateProgram(source.code.encode(), source.file.encode(), 0, [], [])
        options = [option.encode() for option in (*source.options, f"-arch={architecture}")]
        (status,) = nvrtc.nvrtcCompileProgram(program, len(options), options)
        log = bytearray(nvrtc.nvrtcGetProgramLogSize(program)[1])
        nvrtc.nvrtcGetProgramLog(program, log)
        nvrtc.nvrtcDestroyProgram(program)
        assert (status, log.decode().strip("\0 ")) == (0, ""), source
