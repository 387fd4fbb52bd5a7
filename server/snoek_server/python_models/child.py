"""The process that runs a model.py. It imports nothing of the engine's, so that it starts quickly.

Each message is a kind and a value. The server sends the source, and then each request's inputs.
The answer is "done" or "failed", after any questions about other models.
"""

import inspect
import os
import signal
import sys
import threading
import traceback
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

from snoek_proto import InvalidInput, SnoekError, TensorsInfo
from snoek_proto.conversion import Inputs, convert
from snoek_proto.inference import Array
from snoek_proto.statuses import error_for, status_of


class Models:
    """The server's other models. `infer` is given one, if it takes a second argument."""

    def __init__(self, connection: Connection) -> None:
        self._connection, self._lock, self._open = connection, threading.Lock(), True

    def infer(
        self,
        model: str,
        inputs: Inputs,
        *,
        version: int | str | None = None,
        outputs: Iterable[str] = (),
        seed: int | None = None,
        truncate: bool = False,
        classification: int = 0,
    ) -> dict[str, Array]:
        """As the client's `infer`."""
        target = str(model), str(version or "")
        names = [outputs] if isinstance(outputs, str) else [*map(str, outputs)]
        arrays = _on_the_wire(inputs, self._ask("types", target))
        parameters = {"seed": seed, "truncate": truncate, "classification": classification}
        found: dict[str, Array] = self._ask("infer", (*target, arrays, names, parameters))
        return _writable(found)

    def close(self) -> None:
        with self._lock:
            self._open = False

    def _ask(self, kind: str, question: object) -> Any:
        with self._lock:
            if not self._open:
                raise RuntimeError("The request that these models were given for has ended.")
            self._connection.send((kind, question))
            kind, answer = self._connection.recv()
        if kind == "failed":
            raise answer
        return answer


class _Model:
    def __init__(self, path: Path, source: bytes) -> None:
        module = sys.modules[path.stem] = ModuleType(path.stem)
        module.__file__ = str(path)
        sys.path.insert(0, str(path.parent))
        exec(compile(source, path, "exec"), vars(module))
        self.inputs, self.outputs = _contract(module, "inputs"), _contract(module, "outputs")
        if not callable(function := getattr(module, "infer", None)):
            raise SnoekError("It needs a function infer(inputs) or infer(inputs, models).")
        if inspect.iscoroutinefunction(function):
            raise SnoekError("Its infer needs to be a plain function, not an async one.")
        self._function: Callable[..., Any] = function
        self._takes_models = len(inspect.signature(function).parameters) > 1

    def run(self, inputs: dict[str, Array], connection: Connection) -> dict[str, Array]:
        sizes, models = self.inputs.sizes(inputs), Models(connection)
        try:
            result = self._function(_writable(inputs), *[models] * self._takes_models)
        finally:
            models.close()
        contract = self.outputs
        try:
            outputs = _on_the_wire(result, {x.name: x.datatype.numpy for x in contract})
            axes = {axis for x in contract for axis in x.shape or ()}
            contract.with_sizes(**{axis: n for axis, n in sizes.items() if axis in axes}).check(
                outputs
            )
        except InvalidInput as error:  # and yet it is not the caller's fault
            problem = str(error).replace("Input ", "Output ", 1).replace("input", "output", 2)
            raise SnoekError(f"The model broke its own contract. {problem}") from None
        return {name: outputs[name] for name in contract.names}


def _contract(module: ModuleType, name: str) -> TensorsInfo:
    contract = getattr(module, name, None)
    if not isinstance(contract, TensorsInfo) or not all(contract.names):
        raise SnoekError(f"It needs {name!r} to be a TensorsInfo whose tensors have names.")
    return contract


def _on_the_wire(tensors: Inputs, types: Mapping[str, np.dtype[Any]]) -> dict[str, Array]:
    arrays = convert(tensors, types)
    for name, array in arrays.items():
        if array.dtype.hasobject:
            if not all(isinstance(x, str | bytes) for x in array.flat):
                raise InvalidInput(f"Input {name!r} needs every element to be str or bytes.")
            strings = [x.encode() if isinstance(x, str) else bytes(x) for x in array.flat]
            arrays[name] = np.array(strings, object).reshape(array.shape)
    return arrays


def _writable(arrays: Mapping[str, Array]) -> dict[str, Array]:
    return {name: np.require(array, requirements="W") for name, array in arrays.items()}


def _failure(error: BaseException) -> tuple[str, tuple[SnoekError, str]]:
    """What a caller may see, and what is for the log alone: it may hold paths and secrets."""
    if isinstance(error, SnoekError):
        return "failed", (error_for(status_of(error).grpc, str(error)), "")
    shown = SnoekError(
        f"The model raised {type(error).__name__}. The server's log has the details."
    )
    return "failed", (shown, "".join(traceback.format_exception(error)))


def _end_with_the_server() -> None:
    """The server holds the other end of standard input, and never writes to it."""
    lifeline = os.dup(0)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)

    def wait() -> None:
        os.read(lifeline, 1)
        os.killpg(0, signal.SIGKILL)

    threading.Thread(target=wait, daemon=True).start()


def main(connection: Connection) -> None:
    os.set_inheritable(connection.fileno(), False)
    _end_with_the_server()
    try:
        model = _Model(*connection.recv()[1])
    except BaseException as error:
        connection.send(_failure(error))
        return
    connection.send(("done", (model.inputs.to_json(), model.outputs.to_json())))
    while True:
        inputs = connection.recv()[1]
        try:
            answer: object = "done", model.run(inputs, connection)
        except BaseException as error:
            answer = _failure(error)
        connection.send(answer)
        del inputs, answer


if __name__ == "__main__":
    with suppress(EOFError, ConnectionError):
        main(Connection(int(sys.argv[1])))
