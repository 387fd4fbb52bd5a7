"""The processes of one Python model, which the scheduler uses as it does a pool of workers."""

import threading
import weakref
from collections.abc import Mapping, Sequence
from pathlib import Path

from snoek_engine import Pause, Request
from snoek_engine.batching.pool import Outcome
from snoek_engine.batching.verdict import Verdict
from snoek_proto import InvalidModel, SnoekError, TensorsInfo, Unavailable
from snoek_proto.inference import Array, size_of
from snoek_server.python_models.process import Answer, Process

START_SECONDS = 300  # for a model.py to import what it needs


class PythonPool:
    backend = "python"
    verdict = Verdict(False, "a Python model takes one request at a time")
    inputs: TensorsInfo
    outputs: TensorsInfo
    max_rows = None
    steady = stacks = False

    def __init__(self, name: str, path: Path, size: int, seconds: float, answer: Answer) -> None:
        self._name, self._seconds, self._answer = name, seconds, answer
        self._program = path, path.read_bytes()  # a restart runs this, whatever is there by then
        self.size, self.runs, self.rows = size, 0, 0
        self._counting = threading.Lock()
        self._started: weakref.WeakSet[Process] = weakref.WeakSet()
        self._closed = False
        self._contracts: tuple[str, str] | None = None
        try:
            self._idle = [self._start() for _ in range(size)]
        except SnoekError as error:
            self.close()
            raise InvalidModel(f"{path}: {error}") from None
        assert self._contracts
        self.inputs, self.outputs = (
            TensorsInfo.from_json(text).copy(read_only=True) for text in self._contracts
        )

    def request(self, inputs: Mapping[str, Array], seed: int | None = None) -> Request:
        self.inputs.check(inputs)
        arrays = [inputs[name] for name in self.inputs.names]
        return Request(arrays, None, 1, None, size=size_of(arrays))

    def can_join(self, first: Request, second: Request) -> bool:
        return False

    def run_together(
        self, requests: Sequence[Request], pause: Pause | None = None
    ) -> list[Outcome]:
        """Its caller makes no more than `size` of these calls at once."""
        (request,) = requests
        inputs = dict(zip(self.inputs.names, request.arrays, strict=True))
        process = self._idle.pop()
        try:
            if not process.alive:
                process.end()
                process = self._start()
            outputs = process.call(inputs, self._seconds, self._answer)
        finally:
            self._idle.append(process)
        with self._counting:
            self.runs = self.rows = self.runs + 1
        return [outputs]

    def close(self) -> None:
        """At once: a request that is still running fails."""
        self._closed = True
        for process in list(self._started):
            process.end()

    def _start(self) -> Process:
        self._started.add(process := Process(self._name))
        try:
            if self._closed:
                raise Unavailable("The server is stopping.")
            contracts = process.call(self._program, START_SECONDS, self._answer)
            if contracts != (self._contracts or contracts):
                raise SnoekError(f"Model {self._name!r} declared other tensors when it restarted.")
        except BaseException:
            process.end()
            raise
        self._contracts = contracts
        return process
