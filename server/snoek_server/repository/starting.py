"""A server's first loads, told to the person who started it."""

import asyncio
import logging
import time

from snoek_server import banner
from snoek_server.backends import Hardware
from snoek_server.files.discovery import Source
from snoek_server.repository.live import Repository
from snoek_server.repository.sweeping import set_aside
from snoek_server.settings import InvalidSettings, Settings
from snoek_server.terminal import say

_PROGRESS_SECONDS = 5

_log = logging.getLogger(__name__)


def open_repository(settings: Settings, hardware: Hardware) -> Repository:
    repository = Repository(
        source := Source(settings.path, settings.name),
        hardware,
        allow_python=settings.allow_python,
        lazy=settings.lazy,
        most_bytes=settings.model_bytes,
        replicated=bool(settings.store),
    )
    if not (repository.names or settings.admin_key):  # with which models may be loaded later
        raise source.nothing_found()
    return repository


async def load_all(repository: Repository, base_url: str) -> None:
    """Raises if there are models, and none can be served."""
    set_aside()
    names = repository.names
    if repository.lazy:
        say("", f"These load on their first use: {', '.join(names)}")
        return
    for index, name in enumerate(names, 1):
        say("", f"Loading {name} ({index} of {len(names)})")
        started, load = time.monotonic(), asyncio.create_task(repository.start(name))
        while not (await asyncio.wait([load], timeout=_PROGRESS_SECONDS))[0]:
            elapsed = time.monotonic() - started
            say(f"  {elapsed:.0f} s so far; a first start also compiles the kernels")
        load.result()
        for model in repository.served(name):
            say(*banner.describe(model, base_url))
        for problem in repository.problems(name):
            if len(names) == 1 and not repository.loaded():
                raise InvalidSettings(problem)
            _log.error("Cannot load model %r: %s", name, problem)
    if not repository.loaded() and any(map(repository.problems, names)):
        raise InvalidSettings("None of the models can be loaded.")
