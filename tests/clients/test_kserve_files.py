import subprocess
from pathlib import Path

import pytest

from tests.clients.install import INSTALLED, KSERVE_PYTHON
from tests.deploy.files import DEPLOY

pytestmark = pytest.mark.skipif(not INSTALLED.exists(), reason="run `make clients`")


def test_the_manifests_fit_kserves_models_and_a_misspelt_one_does_not(tmp_path):
    runtime, service = sorted(DEPLOY.glob("kserve/*.yaml"))
    (wrong := tmp_path / "wrong.yaml").write_text(runtime.read_text().replace("autoSelect", "auto"))
    command = [KSERVE_PYTHON, Path(__file__).with_name("check_kserve_schema.py")]
    done = subprocess.run([*command, runtime, service, wrong], capture_output=True, text=True)
    assert done.stderr.endswith("ServingRuntime.spec.supportedModelFormats has no auto\n")
