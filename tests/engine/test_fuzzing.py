import subprocess
import sys
from pathlib import Path


def test_a_damaged_model_is_refused_or_answered():
    """In a process of its own, which a kernel that trusts the file would crash."""
    command = [sys.executable, "-m", "tests.engine.fuzzing", "0", "480"]
    done = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, check=False)
    assert done.returncode == 0, (done.stdout[-4000:] + done.stderr).decode()
