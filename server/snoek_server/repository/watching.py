"""Keep the repository in line with its folder."""

import asyncio
import logging
import threading
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from functools import partial
from pathlib import Path

import watchfiles

from snoek_proto import SnoekError
from snoek_server.repository.live import Repository

QUIET_SECONDS = 0.3  # for which a model's files must not change, before they are read
POLL_SECONDS = 15  # network file systems, and links to other places, tell of no change
_LOGS = ".log", ".out", ".jsonl"  # which never rest, and each look visits every model

_log = logging.getLogger(__name__)


@asynccontextmanager
async def watching(repository: Repository, *, enabled: bool) -> AsyncIterator[None]:
    if not enabled or repository.source.fetched:
        yield
        return
    task = asyncio.create_task(_watch(repository))
    try:
        yield
    finally:
        task.cancel()


async def _watch(repository: Repository) -> None:
    stirred, stop = asyncio.Event(), threading.Event()
    stir = partial(asyncio.get_running_loop().call_soon_threadsafe, stirred.set)
    listener = threading.Thread(target=_listen, args=(repository.source.path, stir, stop))
    listener.start()
    try:
        while True:
            with suppress(TimeoutError):
                async with asyncio.timeout(POLL_SECONDS):
                    await stirred.wait()
            stirred.clear()
            if await _refresh(repository):
                stirred.set()
            await asyncio.sleep(QUIET_SECONDS)
    finally:
        stop.set()


async def _refresh(repository: Repository) -> bool:
    try:
        return await repository.refresh()
    except SnoekError:
        return False  # the folder is away or there is no room: what is loaded goes on serving
    except Exception:
        _log.exception("The repository could not be brought up to date.")
        return False


def _listen(path: Path, stir: Callable[[], object], stop: threading.Event) -> None:
    is_folder, first = path.is_dir(), True
    try:
        for changes in watchfiles.watch(
            path if is_folder else path.absolute().parent,
            recursive=is_folder,
            watch_filter=lambda _, changed: not changed.endswith(_LOGS),
            debounce=300,
            step=100,
            stop_event=stop,
            rust_timeout=500,
            yield_on_timeout=True,
            ignore_permission_denied=True,
        ):
            if (changes or first) and not stop.is_set():  # first, for what came before it listened
                stir()
            first = False
    except Exception as error:  # the system limits the number of watches
        if not stop.is_set():
            _log.warning("Changes in %s will take up to %d s: %s", path, POLL_SECONDS, error)
