"""One process of a Python model, as the server sees it. Its methods block."""

import logging
import os
import signal
import subprocess
import sys
import time
import weakref
from collections.abc import Callable
from contextlib import suppress
from multiprocessing import Pipe
from typing import Any

from snoek_proto import DeadlineExceeded, SnoekError
from snoek_server.failures import public

Answer = Callable[[str, Any, float], Any]  # to a question of this kind, within so many seconds

_CHILD = f"{__package__}.child"
_PRIVATE = "SNOEK_", "OTEL_"  # the keys, the store's password and the collector's
_CHECK_SECONDS = 0.5  # between looks at a silent process, whose own children may hold its pipe

_log = logging.getLogger(__name__)


class Process:
    def __init__(self, name: str) -> None:
        self._name, (self._connection, theirs) = name, Pipe()
        inherited = {k: v for k, v in os.environ.items() if not k.startswith(_PRIVATE)}
        with theirs:
            self._process = subprocess.Popen(
                # No bytecode: it goes by whole seconds, and would hide an edit from a reload.
                [sys.executable, "-PBu", "-m", _CHILD, str(theirs.fileno())],
                stdin=subprocess.PIPE,
                stdout=sys.__stderr__,
                pass_fds=[theirs.fileno()],
                env={"OMP_NUM_THREADS": "1", **inherited},
                start_new_session=True,  # Ctrl+C spares its request, and its children end with it
            )
        self.end = weakref.finalize(self, _kill, self._process)

    @property
    def alive(self) -> bool:
        return self._process.poll() is None

    def call(self, value: object, seconds: float, answer: Answer) -> Any:
        """Send it work, and answer its questions until it has a result."""
        deadline, message = time.monotonic() + seconds, ("do", value)
        while True:
            kind, value = self._exchange(message, deadline, seconds)
            if kind in ("done", "failed"):
                break
            try:
                message = "done", answer(kind, value, deadline - time.monotonic())
            except Exception as error:
                message = "failed", public(error)
        if kind == "done":
            return value
        shown, details = value
        if details:
            _log.error("The Python model %r failed.\n%s", self._name, details.rstrip())
        raise shown

    def _exchange(self, message: object, deadline: float, seconds: float) -> Any:
        with suppress(EOFError, OSError):
            self._connection.send(message)
            while (left := deadline - time.monotonic()) > 0:
                if self._connection.poll(min(left, _CHECK_SECONDS)):
                    return self._connection.recv()
                if not self.alive:
                    raise EOFError
        self.end()
        if time.monotonic() >= deadline:
            raise DeadlineExceeded(f"Model {self._name!r} was stopped after {seconds:g} s.")
        code = self._process.wait()
        how = f"signal {-code}" if code < 0 else f"exit code {code}"
        _log.error("The process of the Python model %r ended with %s.", self._name, how)
        raise SnoekError(f"The process of model {self._name!r} ended with {how}.")


def _kill(process: subprocess.Popen[bytes]) -> None:
    with suppress(ProcessLookupError, PermissionError):  # the second is macOS's word for the first
        os.killpg(process.pid, signal.SIGKILL)
    process.communicate()
