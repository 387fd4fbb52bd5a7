"""States that a real process passes through too quickly to be caught in."""

import asyncio

import httpx
import pytest

from snoek_engine import BackendType
from snoek_server.backends import Hardware
from snoek_server.files.discovery import Source
from snoek_server.http_api.body import Bodies
from snoek_server.http_api.rest_api import create_app
from snoek_server.repository import Repository
from snoek_server.scheduling.scheduler import Scheduler
from snoek_server.service import Service
from snoek_server.state.sequences import Sequences
from snoek_server.state.tickets import Tickets
from snoek_server.store import MemoryStore
from tests.server.models import write_model

BODY = {"inputs": [{"name": "x", "datatype": "FP32", "shape": [1, 2], "data": [1, 2]}]}


@pytest.fixture
def repository(tmp_path):
    for name in "ab":
        write_model(tmp_path / f"{name}.onnx")
    return Repository(Source(tmp_path), Hardware(BackendType.REFERENCE, threads=1))


@pytest.fixture
def service(repository):
    sequences = Sequences(MemoryStore(), 1, 0)
    return Service(repository, Scheduler(1), Tickets(sequences, 1, 0), sequences)


def call(service, path):
    async def send():
        transport = httpx.ASGITransport(create_app(service, Bodies()))
        async with httpx.AsyncClient(transport=transport, base_url="http://localhost/v2") as http:
            return await (http.post(path, json=BODY) if path.endswith("infer") else http.get(path))

    return asyncio.run(send())


def statuses(service):
    paths = ["health/live", "health/ready", "models/a/ready", "models/a/infer", "models/b/infer"]
    return [call(service, path).status_code for path in paths]


def test_ready_only_between_the_last_load_and_the_stop(repository, service):
    assert statuses(service) == [200, 503, 503, 503, 503]
    asyncio.run(repository.load("a"))
    assert statuses(service) == [200, 503, 200, 200, 503]
    asyncio.run(repository.load("b"))
    assert statuses(service) == [200, 200, 200, 200, 200]
    service.stop_accepting()
    assert statuses(service) == [200, 503, 503, 503, 503]


def test_an_unexpected_failure_is_logged_but_not_shown(repository, service, caplog):
    asyncio.run(repository.load("a"))
    repository.get("a").pool.close()
    reply = call(service, "models/a/infer")
    assert reply.status_code == 500
    assert reply.json() == {"error": "Internal error. The server's log has the details."}
    assert "Traceback" in caplog.text
