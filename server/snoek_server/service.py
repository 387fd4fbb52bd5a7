"""What the server does, whichever transport asks.

Descriptions are dicts in the protocol's own field names, so each transport sends them as they are.
"""

import asyncio
import json
from collections.abc import Callable
from importlib.metadata import version as package_version
from math import inf
from typing import Any, Protocol

from snoek_proto import DataType, InvalidInput, TensorInfo, TensorsInfo, Unavailable
from snoek_proto.inference import InferReply, InferRequest
from snoek_server.classification import classes_wanted
from snoek_server.parameters import options_of
from snoek_server.repository import Repository, ServedModel
from snoek_server.scheduling.queue import Job, Outputs
from snoek_server.scheduling.scheduler import Scheduler
from snoek_server.sequences import Sequences
from snoek_server.tickets import Tickets

Description = dict[str, Any]

_PLATFORM = "onnx_onnxv1"
_EXTENSIONS = [
    "binary_tensor_data",
    "classification",
    "model_configuration",
    "parameters",
    "schedule_policy",
    "sequence",
]
_QUEUE_SHARE = 0.75  # of a caller's deadline; the rest is for its own run and for error


class Work(Protocol):
    """An accepted request, which its caller can withdraw."""

    def cancel(self) -> object: ...


class _Withdrawable:
    def __init__(self, job: Job) -> None:
        self._job, self.withdrawn = job, False

    def cancel(self) -> None:
        self.withdrawn = True
        self._job.future.cancel()


class Service:
    def __init__(
        self, repository: Repository, scheduler: Scheduler, tickets: Tickets, sequences: Sequences
    ) -> None:
        self.tickets, self._sequences = tickets, sequences
        self._repository, self._scheduler = repository, scheduler
        self._version = package_version("snoek")
        self._stopping = False

    def stop_accepting(self) -> None:
        self._stopping = True

    def server_ready(self) -> bool:
        return self._repository.ready and not self._stopping

    def model_ready(self, name: str, version: str) -> bool:
        try:
            self._repository.get(name, version)
        except Unavailable:
            return False
        return not self._stopping

    def server_metadata(self) -> Description:
        return {"name": "snoek", "version": self._version, "extensions": _EXTENSIONS}

    def model_metadata(self, name: str, version: str) -> Description:
        model = self._repository.get(name, version)
        return {
            "name": name,
            "versions": self._repository.versions(name),
            "platform": _PLATFORM,
            "inputs": _tensor_metadata(model.inputs),
            "outputs": _tensor_metadata(model.outputs),
        }

    def contract(self, name: str, version: str) -> Description:
        """The tensors in full, with the names of their axes, as JSON text."""
        model = self._repository.get(name, version)
        return {
            "version": model.version,
            "versions": self._repository.versions(name),
            "inputs": model.inputs.to_json(),
            "outputs": model.outputs.to_json(),
        }

    def model_config(self, name: str, version: str) -> Description:
        model = self._repository.get(name, version)
        notes = {"batching": str(model.pool.verdict)}
        if labels := model.pool.model.labels:
            notes["labels"] = json.dumps(dict(labels))
        return {
            "name": name,
            "platform": _PLATFORM,
            "backend": model.pool.backend.value,
            "max_batch_size": 0,  # dims are whole shapes, with no implied batch axis
            "input": _tensor_configs(model.inputs),
            "output": _tensor_configs(model.outputs),
            "parameters": {key: {"string_value": text} for key, text in notes.items()},
        }

    def model_statistics(self, name: str, version: str) -> Description:
        model = self._repository.get(name, version)
        counts = {"inference_count": model.pool.rows, "execution_count": model.pool.runs}
        return {"model_stats": [{"name": name, "version": model.version, **counts}]}

    def models(self) -> list[ServedModel]:
        return self._repository.loaded()

    def inputs_of(self, name: str, version: str) -> TensorsInfo:
        return self._accepting(name, version).inputs

    def check_room(self, name: str, version: str, size: int) -> TensorsInfo:
        """Refuse a request that cannot be queued, before it is read. Returns what to read it by."""
        model = self._accepting(name, version)
        self._scheduler.queue(model).check_room(size)
        return model.inputs

    def start(
        self,
        name: str,
        version: str,
        request: InferRequest,
        done: Callable[[InferReply | Exception], None],
        deadline: float | None = None,
    ) -> Work:
        """Accept a request, or raise. `done` is called once, later, unless the job is cancelled.

        `deadline` is the seconds for which the caller will wait.
        """
        model = self._accepting(name, version)
        patience = model.settings.max_queue_seconds
        if deadline is not None:
            patience = min(patience, _QUEUE_SHARE * deadline)
        job = self._start(model, request, patience)
        work = _Withdrawable(job)

        def ended(future: asyncio.Future[Outputs]) -> None:
            if not future.cancelled():
                try:
                    outcome: InferReply | Exception = model.reply(request, future.result())
                except Exception as error:
                    outcome = error
                if not work.withdrawn:
                    done(outcome)

        job.future.add_done_callback(ended)
        return work

    async def infer(
        self, name: str, version: str, request: InferRequest, deadline: float | None = None
    ) -> InferReply:
        """`deadline` is the seconds for which the caller will wait. Cancel this to withdraw."""
        model = self._accepting(name, version)
        patience = model.settings.max_queue_seconds
        if deadline is not None:
            patience = min(patience, _QUEUE_SHARE * deadline)
        return model.reply(request, await self._start(model, request, patience).future)

    def submit(self, name: str, version: str, request: InferRequest, key: str) -> str:
        """Returns the id of a ticket. Nobody waits for it, so no backlog is too long."""
        model = self._accepting(name, version)
        return self.tickets.submit(model, request, key, lambda: self._start(model, request, inf))

    def end_sequence(self, name: str, version: str, sequence: str) -> None:
        self._sequences.end(self._repository.get(name, version), sequence)

    def _accepting(self, name: str, version: str) -> ServedModel:
        if self._stopping:
            raise Unavailable("The server is stopping.")
        return self._repository.get(name, version)

    def _start(self, model: ServedModel, request: InferRequest, patience: float) -> Job:
        options, queue = options_of(request.parameters), self._scheduler.queue(model)
        for output, wishes in request.outputs.items():
            if output not in (offered := model.outputs.names):
                raise InvalidInput(f"Unknown output {output!r}; the outputs are {offered}.")
            classes_wanted(model.outputs[output], wishes)
        if options.sequence_id:
            job = queue.admit(request.inputs.values(), options, patience)
            self._sequences.add(job, queue, request.inputs, options)
            if job.future.done():
                job.future.result()  # it was refused
        else:
            checked = model.pool.request(request.inputs, options.seed)
            queue.make_ready(job := queue.admit(checked.arrays, options, patience), checked)
        return job


def _tensor_metadata(tensors: TensorsInfo) -> list[Description]:
    return [{"name": t.name, "datatype": t.datatype.value, "shape": _dims(t)} for t in tensors]


def _tensor_configs(tensors: TensorsInfo) -> list[Description]:
    return [{"name": t.name, "data_type": _config_type(t), "dims": _dims(t)} for t in tensors]


def _config_type(tensor: TensorInfo) -> str:
    return "TYPE_STRING" if tensor.datatype is DataType.BYTES else f"TYPE_{tensor.datatype}"


def _dims(tensor: TensorInfo) -> list[int]:
    if tensor.shape is None:
        return [-1]  # the protocol cannot say "any rank"
    return [axis if isinstance(axis, int) else -1 for axis in tensor.shape]
