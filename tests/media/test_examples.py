import subprocess
import sys

from tests.media.models import flat
from tests.server.harness import PATIENCE, ROOT, environment


def example(served, name, *arguments):
    command = [sys.executable, ROOT / f"examples/{name}.py", "--server", served.grpc_address]
    output = subprocess.check_output([*command, *arguments], env=environment(), timeout=PATIENCE)
    return output.decode().splitlines()


def test_semantic_search(served):
    lines = example(served, "semantic_search", "--model", "embed", "Return a damaged item.")
    assert lines[0] == "1.000  Return a damaged item."
    assert len(lines) == 3


def test_image_classification(served, tmp_path):
    for colour in ("red", "lime"):
        (tmp_path / colour).write_bytes(flat(colour))
    paths = tmp_path / "red", tmp_path / "lime"
    lines = example(served, "classify_images", "--model", "colours", *paths)
    assert [lines[1].split(), lines[5].split()] == [["1.00", "red"], ["1.00", "green"]]


def test_recurrent_agents(served):
    (line,) = example(served, "recurrent_agents", "--agents", "50")
    assert line.startswith("50 of 50 agents")
