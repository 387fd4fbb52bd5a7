import os
import signal
from collections.abc import Iterator

import pytest

from tests.server.harness import Server
from tests.server.models import write_repository

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # read when a test imports onnxruntime, our oracle


@pytest.fixture(scope="session")
def server(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Server]:
    """A real server process with the small models of tests/server/models.py."""
    with Server(write_repository(tmp_path_factory.mktemp("models"))) as running:
        yield running
        assert running.stop(signal.SIGINT) == 0  # SIGTERM would wait for unfetched tickets
        assert running.errors == ""
