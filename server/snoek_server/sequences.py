"""Recurrent state, held between the requests of a sequence.

Steps run one at a time, in the order of their arrival. One that fails or is cancelled changes
nothing, so it can be sent again.
"""

from collections import OrderedDict
from collections.abc import Mapping
from functools import partial
from typing import NamedTuple

import numpy as np

from snoek_proto import DataType, InvalidInput, TensorInfo, Unavailable
from snoek_proto.inference import Array, size_of
from snoek_server.parameters import Options
from snoek_server.repository import ServedModel
from snoek_server.scheduling.job import Job, Outputs
from snoek_server.scheduling.queue import Queue
from snoek_server.store import Store

State = dict[str, Array]  # by the name of the input


class _Key(NamedTuple):
    model: str
    version: str
    sequence: str


class _Step(NamedTuple):
    queue: Queue
    inputs: Mapping[str, Array]
    options: Options


class Sequences:
    def __init__(self, store: Store[State]) -> None:
        self._store = store
        self._lines: dict[_Key, OrderedDict[Job, _Step]] = {}  # the first of each has begun

    def add(self, job: Job, queue: Queue, inputs: Mapping[str, Array], options: Options) -> None:
        """Make the job ready once the sequence's earlier steps have ended."""
        key = _Key(queue.model.name, queue.model.version, str(options.sequence_id))
        line = self._lines.setdefault(key, OrderedDict())
        line[job] = _Step(queue, inputs, options)
        job.future.add_done_callback(lambda _: self._after(key, job))
        if len(line) == 1:
            self._store.set_expiry(key, expires=False)  # a sequence that waits is not idle
            self._begin(key)

    async def end(self, model: ServedModel, sequence: str) -> None:
        key = _Key(model.name, model.version, sequence)
        self._store.pop(key)
        for job in self._lines.get(key, ()):
            job.fail(InvalidInput(f"Sequence {sequence!r} was ended before this step had run."))

    def _after(self, key: _Key, job: Job) -> None:
        line = self._lines[key]
        had_begun = job is next(iter(line))
        del line[job]
        if not line:
            del self._lines[key]
            self._store.set_expiry(key, expires=True)
        elif had_begun:
            self._begin(key)

    def _begin(self, key: _Key) -> None:
        job, step = next(iter(self._lines[key].items()))
        if job.ended:
            return
        try:
            inputs = {**self._state_before(key, step), **step.inputs}
            request = step.queue.model.pool.request(inputs, step.options.seed)
        except Exception as error:
            job.fail(error)
        else:
            job.commit = partial(self._keep, key, step)
            step.queue.make_ready(job, request)

    def _state_before(self, key: _Key, step: _Step) -> State:
        model = step.queue.model
        if not model.state:
            raise InvalidInput(
                f"Model {model.name!r} has no state, so it takes no 'sequence_id'. "
                "Pair its inputs and outputs under [state] in its model.toml."
            )
        if step.options.sequence_start:
            zeros = _zeros(model, step.inputs)
            self._check_room(key, size_of(zeros.values()))
            return zeros
        if (state := self._store.get(key)) is None:
            raise InvalidInput(
                f"Sequence {key.sequence!r} of model {model.name!r} is unknown: it has not "
                f"started, has ended, or was idle for {self._store.seconds:g} s. "
                "Begin it with 'sequence_start'."
            )
        if given := state.keys() & step.inputs.keys():
            raise InvalidInput(
                f"Input {min(given)!r} is the sequence's state; give it only with 'sequence_start'."
            )
        return state

    def _keep(self, key: _Key, step: _Step, outputs: Outputs) -> None:
        if step.options.sequence_end:
            self._store.pop(key)
            return
        state = {name: outputs[output] for name, output in step.queue.model.state.items()}
        self._check_room(key, size := size_of(state.values()))
        self._store.put(key, state, size, expires=False)

    def _check_room(self, key: _Key, size: int) -> None:
        if size > self._store.room(key):
            raise Unavailable(
                f"There is no room for {size} bytes of state: sequences may hold "
                f"{self._store.limit} bytes in all. End some, or try again later."
            )


def _zeros(model: ServedModel, inputs: Mapping[str, Array]) -> State:
    """A state's first variable axis has the request's rows. Others start empty, unless named."""
    sizes = model.inputs.sizes(inputs)
    first = next((x for x in model.inputs if x.name in inputs and x.variable_axes), None)
    given = inputs[first.name].shape[first.variable_axes[0] :] if first else ()
    rows = given[0] if given else 1

    def zeros(info: TensorInfo) -> Array:
        shape = [x if isinstance(x, int) else sizes.get(x or "", 0) for x in info.shape or ()]
        if info.variable_axes and sizes.keys().isdisjoint(info.shape or ()):
            shape[info.variable_axes[0]] = rows
        zero = np.array(b"" if info.datatype is DataType.BYTES else 0, info.datatype.numpy)
        return np.broadcast_to(zero, shape)  # no memory yet: the sizes are the caller's

    return {name: zeros(model.inputs[name]) for name in model.state if name not in inputs}
