import re

import numpy as np
import pytest
from typer.testing import CliRunner

from snoek_server.cli import app
from tests.engine.graphs import model_of, normal
from tests.server.harness import ROOT

rng = np.random.default_rng(0)


def bench(*arguments):
    return CliRunner().invoke(app, ["bench", "--seconds", "0", *map(str, arguments)])


def steps_in(output):
    """Each line's share of the time, share of the peak and kernels, by its step."""
    lines = re.findall(r"^ +[\d.]+ +([\d.]+)% +(\d+%)? +(\S.*?)(?:  +(\S.*))?$", output, re.M)
    return {step: (float(share), peak, kernels) for share, peak, step, kernels in lines}


@pytest.mark.parametrize("threads", [1, 2])
def test_each_step_has_a_line_and_only_products_have_a_share_of_the_peak(tmp_path, threads):
    nodes = "a = MatMul(x, w) b = Softmax(a) y = Atanh(b)"
    model = model_of(nodes, {"x": normal(rng, 1, 256)}, {"w": normal(rng, 256, 256)}, static=True)
    (path := tmp_path / "m.onnx").write_bytes(model)
    result = bench(path, "--batch", 200, "--threads", threads, "--all")
    assert result.exit_code == 0, result.output
    assert result.output.startswith("x [200, 256]\n")
    *steps, whole = steps_in(result.output).values()
    assert [(bool(peak), kernels == "none: numpy") for _, peak, kernels in steps] == [
        (True, False),
        (False, False),
        (False, True),
    ]
    assert sum(share for share, _, _ in steps) == pytest.approx(whole[0], abs=0.2)


def test_inputs_can_come_from_files_and_other_backends_have_only_the_time():
    files = ROOT / "examples/models/digits.onnx", ROOT / "examples/seven.json"
    assert "GFLOP/s" in bench(*files).output
    other = bench(*files, "--backend", "reference").output
    assert "ms a run" in other
    assert not steps_in(other)


def test_inputs_that_cannot_be_made_up_are_explained(tmp_path):
    model = model_of("y = Reshape(x, s)", {"x": normal(rng, 1, 1)}, {"s": np.int64([-1, 7])})
    (path := tmp_path / "m.onnx").write_bytes(model)
    assert "try --length" in bench(path).output
    assert bench(path, "--length", 14).exit_code == 0
    assert "is over" in bench(path, "--length", 10**12).output
