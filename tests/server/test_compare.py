import numpy as np
import pytest
from typer.testing import CliRunner

from snoek_server.cli import app
from tests.server.harness import ROOT

MODEL = str(ROOT / "examples/models/digits.onnx")


def compare(*arguments):
    return CliRunner().invoke(app, ["compare", *map(str, arguments)])


def test_backends_agree_on_random_or_given_inputs(tmp_path):
    np.savez(tmp_path / "x.npz", pixels=np.ones((5, 64), np.float32))
    for options, shape in [([], "[1, 64]"), (["--inputs", tmp_path / "x.npz"], "[5, 64]")]:
        result = compare(MODEL, *options)
        assert result.exit_code == 0
        assert "cpu and reference backends agree at every step" in result.stdout
        assert f"pixels {shape}" in result.stdout


FAILURES = {
    "rounding, with no tolerance": ([MODEL, "--tolerance", 0], "differs between the cpu and"),
    "no model": (["absent.onnx"], "absent.onnx"),
    "inputs of another kind": ([MODEL, "--inputs", MODEL], "not a readable .npy, .npz or JSON"),
    "unknown backend": ([MODEL, "--against", "tpu"], "--against needs"),
    "one backend twice": ([MODEL, "--against", "cpu"], "needs two backends"),
}


@pytest.mark.parametrize(("arguments", "message"), FAILURES.values(), ids=FAILURES)
def test_a_failure_is_one_line(arguments, message):
    result = compare(*arguments)
    assert result.exit_code == (1 if "differs" in message else 2)
    [line] = result.stderr.splitlines()
    assert message in line
