"""A pool that can run many requests at once."""

import threading
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from snoek_engine.backends import backend_of
from snoek_engine.batching.joining import Request, divide, join, request_of, reunite, share_out
from snoek_engine.batching.packed import Packed
from snoek_engine.batching.verdict import Verdict, analyse
from snoek_engine.config import BackendType, WorkerConfig
from snoek_engine.executable import FORMS_KEPT, Executable, with_extra_outputs
from snoek_engine.model import Model
from snoek_engine.operators import Array
from snoek_engine.pausing import Pause
from snoek_engine.pool import WorkerPool
from snoek_proto import InvalidInput
from snoek_proto.inference import size_of

Outcome = dict[str, Array] | Exception


class BatchingPool(WorkerPool):
    """Its caller chooses which requests go together. Each gets what it would get alone."""

    def __init__(
        self,
        model: Model,
        backend: BackendType | str | None = None,
        config: WorkerConfig | None = None,
        *,
        size: int | None = None,
        batching: bool = True,
        max_rows: int | None = None,
    ) -> None:
        """A request of more than `max_rows` runs in parts, if the model keeps rows apart."""
        self.verdict = Verdict(False, "the settings say so")
        self.max_rows, self._batching = max_rows, batching
        self._packed: Packed | None = None
        self._counting = threading.Lock()
        self.runs = self.rows = 0  # of `run_together` that succeeded
        super().__init__(model, backend, config, size=size)
        self._input_names = self.model.inputs.names
        self._known: dict[Hashable, Request] = {}  # checking one anew takes longer than a small run
        # Whether a run's time follows from its shapes, and all of it is spent in the CPU's kernels.
        self.steady = self.backend is BackendType.CPU and self._executable.program.steady
        axes = self.verdict.input_axes, self.verdict.output_axes
        self.stacks = {*axes[0]} == {0} and {*axes[1]} <= {0, None}  # see `run_stack`

    def _prepare(self, model: Model) -> Executable:
        self._backend = backend_of(self.backend, self.config)
        if self._batching:
            whole = with_extra_outputs(model, self.config.extra_outputs)
            self.verdict, pieces = analyse(whole)
            if pieces is not None:
                self._packed = Packed(whole, pieces, self._backend)
                del pieces  # so that the weights can be freed
        return Executable(model, self.backend, self.config, self._packed)

    def request(self, inputs: Mapping[str, Array], seed: int | None = None) -> Request:
        """Check the inputs, which are not copied, and draw the key of their random numbers."""
        key = self._executable.next_key(seed)
        signature: tuple[object, ...] = ()
        for name, array in inputs.items():
            if type(array) is not np.ndarray:
                return self._checked(inputs, key, None)
            signature += name, array.dtype, array.shape
        if (like := self._known.get(signature)) is None:
            return self._checked(inputs, key, signature)
        arrays = [*map(inputs.__getitem__, self._input_names)]
        return Request(arrays, key, like.rows, like.form, like.signature, like.size)

    def _checked(
        self, inputs: Mapping[str, Array], key: Array | None, signature: Hashable
    ) -> Request:
        _, arrays = self._executable.check(inputs, None)
        request = request_of(arrays, key, axes := self.verdict.input_axes)
        request.signature, request.size = signature, size_of(arrays)
        # A shared input's values are part of the form, and strings have sizes of their own.
        if (
            signature is not None
            and None not in axes
            and not any(x.dtype.hasobject for x in arrays)
        ):
            if len(self._known) >= FORMS_KEPT:
                self._known.clear()
            self._known[signature] = replace(request, arrays=(), key=None)
        return request

    def can_join(self, first: Request, second: Request) -> bool:
        if first.form is None or second.form is None:
            return False
        return self.verdict.packs or first.form == second.form

    def run_together(
        self, requests: Sequence[Request], pause: Pause | None = None
    ) -> list[Outcome]:
        """Each request's outputs, or its own error. Those that cannot join run one by one."""
        self._accept()
        try:
            workspace = self._borrow()
            workspace.pause = pause
            try:
                return self._isolating(requests, workspace)
            finally:
                workspace.pause = None
                self._give_back(workspace)
        finally:
            self._answered()

    def run_stack(self, stacked: Mapping[str, Array]) -> Outcome:
        """Run requests that can join, given as tensors with one more axis; the outputs have it too.

        It costs far less than `run_together`, but all fail as one, and `max_rows` is the caller's
        to keep. It needs `stacks` to be true.
        """
        joined, count, rows = {}, 0, 0
        for name, x in stacked.items():
            count, rows = len(x), len(x) * x.shape[1]
            joined[name] = x.reshape(rows, *x.shape[2:])
        try:
            call = self._executable.check(joined, self._executable.next_key(None))
            outcome = self._run_accepted(call)
        except Exception as error:
            return error
        self._count(rows)
        return {
            name: np.broadcast_to(x, (count, *x.shape))
            if axis is None
            else x.reshape(count, len(x) // count, *x.shape[1:])
            for (name, x), axis in zip(outcome.items(), self.verdict.output_axes, strict=True)
        }

    def _isolating(self, requests: Sequence[Request], workspace: Any) -> list[Outcome]:
        """Halving a batch that fails finds one bad request among n in 2 log n runs."""
        try:
            return [*map(self._executable.by_name, self._in_parts(requests, workspace))]
        except Exception as error:
            if len(requests) == 1:
                return [error]
        middle = len(requests) // 2
        halves = requests[:middle], requests[middle:]
        return [outcome for half in halves for outcome in self._isolating(half, workspace)]

    def _in_parts(self, requests: Sequence[Request], workspace: Any) -> list[Sequence[Array]]:
        first, limit = requests[0], self.config.memory_limit
        if requests[1:] or self.max_rows is None or first.rows <= self.max_rows:
            return self._joined(requests, workspace)
        parts, size = [], 0
        for part in divide(first, self.max_rows, self.verdict.input_axes):
            parts += self._joined([part], workspace)
            if (size := size + sum(array.nbytes for array in parts[-1])) > limit:
                raise InvalidInput(f"The outputs need over {size:,} bytes; the limit is {limit:,}.")
        return [reunite(parts, self.verdict.output_axes)]

    def _joined(self, requests: Sequence[Request], workspace: Any) -> list[Sequence[Array]]:
        if workspace.pause is not None:
            workspace.pause.honour()
        if len(requests) == 1:  # sorting and joining would take longer than a small run
            shared = [self._run_one(requests[0], workspace)]
            self._count(requests[0].rows)
            return shared
        groups: dict[Hashable, list[Request]] = {}
        for request in requests:
            groups.setdefault(request if request.form is None else request.form, []).append(request)
        joined = [
            join(group, self.verdict.input_axes, self._backend.empty) for group in groups.values()
        ]
        results: Sequence[Sequence[Array]]
        if self._packed is not None and joined[1:]:
            results = self._packed.run_all([x.arrays for x in joined], workspace)
        else:
            results = [self._run_one(x, workspace) for x in joined]
        shares: dict[Request, Sequence[Array]] = {}
        for group, outputs in zip(groups.values(), results, strict=True):
            shares.update(
                zip(group, share_out(outputs, group, self.verdict.output_axes), strict=True)
            )
        self._count(sum(x.rows for x in joined))
        return [shares[request] for request in requests]

    def _count(self, rows: int) -> None:
        with self._counting:
            self.runs += 1
            self.rows += rows

    def _run_one(self, request: Request, workspace: Any) -> Sequence[Array]:
        inputs = dict(zip(self._input_names, request.arrays, strict=True))
        return self._executable.run(self._executable.check(inputs, request.key), workspace)
