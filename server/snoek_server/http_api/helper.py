"""A second process, for work that would hold the GIL for seconds.

A process pool would pickle each large value in memory, which holds the GIL too. Pickled straight to
and from a pipe, it is copied only by the kernel.
"""

import asyncio
import gc
import pickle
import subprocess
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import IO, Any, TypeVar

from snoek_proto import Unavailable

T = TypeVar("T")


class Helper:
    """It starts with the first call, makes one at a time, and ends when this process does."""

    def __init__(self) -> None:
        self._thread = ThreadPoolExecutor(1, "snoek-json")
        self._process: subprocess.Popen[bytes] | None = None

    async def call(self, function: Callable[..., T], *arguments: object) -> T:
        loop = asyncio.get_running_loop()
        result: T | Exception = await loop.run_in_executor(
            self._thread, self._call, function, arguments
        )
        if isinstance(result, Exception):
            raise result
        return result

    def _call(self, *work: object) -> Any:
        if self._process is None or self._process.poll() is not None:
            # In its own session, Ctrl+C does not reach it, so that its request can be finished.
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", __name__],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                start_new_session=True,
            )
        process = self._process
        assert process.stdin and process.stdout  # noqa: PT018
        try:
            _send(work, process.stdin)
            return pickle.load(process.stdout)
        except BaseException as error:  # its pipes may hold half a message
            process.kill()
            process.wait()
            if isinstance(error, EOFError | BrokenPipeError | pickle.UnpicklingError):
                raise Unavailable("The process that reads large JSON ended. Try again.") from error
            raise


def _send(value: object, pipe: IO[bytes]) -> None:
    pickle.dump(value, pipe, pickle.HIGHEST_PROTOCOL)
    pipe.flush()


def _answer(function: Callable[..., object], arguments: tuple[object, ...]) -> object:
    try:
        return function(*arguments)
    except Exception as error:
        return error.with_traceback(None)  # whose frames would keep the memory


if __name__ == "__main__":
    gc.disable()  # it would take three quarters of the time to parse many small lists
    with suppress(EOFError, BrokenPipeError, pickle.UnpicklingError):
        while True:
            _send(_answer(*pickle.load(sys.stdin.buffer)), sys.stdout.buffer)
            gc.collect(0)
