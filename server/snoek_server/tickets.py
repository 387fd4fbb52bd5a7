"""Requests whose callers come back for the answer."""

import asyncio
import copy
import hashlib
import math
import secrets
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from snoek_proto import DataType, InvalidInput, NotFound, SnoekError, TooLarge, Unavailable
from snoek_proto.inference import CLASSES, Array, InferReply, InferRequest, TicketState, size_of
from snoek_server.failures import public
from snoek_server.parameters import MAX_NAME_LENGTH
from snoek_server.repository import ServedModel
from snoek_server.scheduling.job import Job
from snoek_server.store import ENTRY_BYTES, Store

MAX_WAIT_SECONDS = 60  # proxies commonly drop a connection that is silent for longer
ARRAY_BYTES = 256  # of Python's own objects


@dataclass(frozen=True)
class Ticket:
    form: InferRequest  # what says how to write the reply
    outcome: Job | InferReply | SnoekError

    @property
    def state(self) -> TicketState:
        if isinstance(self.outcome, Job):
            return TicketState.RUNNING if self.outcome.started else TicketState.QUEUED
        return TicketState.DONE if isinstance(self.outcome, InferReply) else TicketState.FAILED

    def reply(self) -> InferReply | None:
        """None until it has ended. Raises the error of a run that failed."""
        if isinstance(self.outcome, SnoekError):
            raise copy.copy(self.outcome)  # a traceback would grow on the one that is kept
        return None if isinstance(self.outcome, Job) else self.outcome


class Receipt(NamedTuple):
    """What an idempotency key was used for."""

    ticket: str
    digest: bytes


class Tickets:
    def __init__(self, store: Store[Ticket | Receipt]) -> None:
        self._store, store.on_expiry = store, self._release
        self._held: dict[str, Job] = {}  # accepted on too low a guess, and waiting for room
        self._unfinished: set[asyncio.Future[InferReply]] = set()
        self._last_run: dict[ServedModel, tuple[int, int]] = {}  # the bytes in, and the bytes out

    async def submit(
        self, model: ServedModel, request: InferRequest, key: str, start: Callable[[], Job]
    ) -> str:
        """Set room aside for the result, start the work, and return the ticket's id."""
        if len(key) > MAX_NAME_LENGTH:
            raise InvalidInput(
                f"An idempotency key may have {MAX_NAME_LENGTH} characters, got {len(key)}."
            )
        # 128 random bits: holding a ticket's id is the only proof of being its owner.
        receipt = Receipt(secrets.token_hex(16), _digest(model, request) if key else b"")
        if key and isinstance(earlier := self._store.get((model.name, key)), Receipt):
            if earlier.digest != receipt.digest:
                raise InvalidInput(f"The idempotency key {key!r} was used for another request.")
            return earlier.ticket

        form = request.without_inputs()
        size, guessed = self._reserve(model, request, ENTRY_BYTES if key else 0)
        job = start()
        if guessed:
            job.may_start = partial(self._may_start, receipt.ticket, job)
        self._store.put(receipt.ticket, Ticket(form, job), size, expires=False)
        if key:
            self._store.put((model.name, key), receipt, 0, expires=False)

        def ended(_: object) -> None:
            job.may_start = None
            self._held.pop(receipt.ticket, None)
            self._settle(receipt.ticket, model, form, job)
            if key:
                self._store.put((model.name, key), receipt, 0)
            self._release()

        job.future.add_done_callback(ended)
        self._unfinished.add(job.future)
        job.future.add_done_callback(self._unfinished.discard)
        return receipt.ticket

    async def read(self, ticket: str, seconds: float) -> Ticket:
        """The ticket, once its work has ended or the time is up."""
        if not seconds >= 0:
            raise InvalidInput(f"'wait' needs a number of seconds from 0 up, got {seconds}.")
        if seconds and isinstance(job := self.get(ticket).outcome, Job):
            job.may_start = None  # the results in its way may be this caller's next
            if self._held.pop(ticket, None):
                job.queue.make_ready(job, job.request)
            await asyncio.wait([job.future], timeout=min(seconds, MAX_WAIT_SECONDS))
        return self.get(ticket)

    async def take(self, ticket: str) -> None:
        """End a ticket whose outcome is about to be sent. Raises if another has taken it."""
        await self.discard(ticket)

    @property
    def unfinished(self) -> int:
        return len(self._unfinished)

    @property
    def uncollected(self) -> int:
        """Whether any ticket would be lost with this process."""
        return sum(isinstance(x.value, Ticket) for x in self._store._entries.values())

    def get(self, ticket: str) -> Ticket:
        if not isinstance(found := self._store.get(ticket), Ticket):
            raise NotFound(
                f"Unknown ticket {ticket!r}. A ticket is gone once it is fetched or cancelled, or "
                f"{self._store.seconds:g} s after its run."
            )
        return found

    async def discard(self, ticket: str) -> None:
        if isinstance(job := self.get(ticket).outcome, Job):
            job.cancel()
        self._held.pop(ticket, None)
        self._store.pop(ticket)
        self._release()

    def _may_start(self, ticket: str, job: Job) -> bool:
        """Guess again, from the runs since the submit, and hold back what might not be kept."""
        entry = self.get(ticket)
        size = self._guess(job.queue.model, entry.form, job.size)
        if size > self._store.size(ticket):
            if self._store.overfull:
                self._held[ticket] = job
                return False
            self._store.put(ticket, entry, size, expires=False)
        return True

    def _release(self) -> None:
        while self._held and not self._store.overfull:
            job = self._held.pop(ticket := next(iter(self._held)))
            self._may_start(ticket, job)  # sets its room aside
            job.queue.make_ready(job, job.request)

    def _guess(self, model: ServedModel, request: InferRequest, input_size: int) -> int:
        """The model's last result, scaled up for larger inputs."""
        last_in, last_out = self._last_run.get(model, (1, 0))
        size = last_out * max(last_in, input_size) // last_in + _overhead(model, request)
        return min(size, self._store.limit)

    def _reserve(self, model: ServedModel, request: InferRequest, extra: int) -> tuple[int, bool]:
        """What the result will take, and whether that is a guess for want of a shape."""
        sizes, known, guess = model.inputs.sizes(request.inputs), _overhead(model, request), 0
        for info in model.outputs:
            if info.name in request.outputs or not request.outputs:
                shape = [x if isinstance(x, int) else sizes.get(x or "") for x in info.shape or ()]
                ranked = request.outputs.get(info.name, {}).get(CLASSES)
                if ranked or info.shape is None or None in shape or info.datatype is DataType.BYTES:
                    guess = guess or self._guess(model, request, size_of(request.inputs.values()))
                else:
                    known += math.prod(x or 0 for x in shape) * info.datatype.numpy.itemsize
        most = self._store.limit - ENTRY_BYTES - extra
        if known > most:
            raise TooLarge(
                f"The result needs {known} bytes, and all tickets may hold {self._store.limit}. "
                "Use infer, or send fewer rows."
            )
        if (size := min(max(known, guess), most)) + extra > self._store.room():
            raise self._full("Fetch or cancel some, or try again later.")
        return size, bool(guess)

    def _settle(self, ticket: str, model: ServedModel, form: InferRequest, job: Job) -> None:
        error = None if job.future.cancelled() else job.future.exception()
        if job.future.cancelled() or self._store.get(ticket) is None:
            self._store.pop(ticket)
            return
        if error is None:
            reply = job.future.result()
            self._last_run[model] = job.size, (size := size_of(reply.outputs.values()))
            size += _overhead(model, form)
            # A result that outgrows its guess is kept even so, up to twice the limit in all.
            if size <= self._store.room(ticket) + self._store.limit:
                self._store.put(ticket, Ticket(form, reply), size)
                return
            error = self._full(f"This result, of {size} bytes, could not be kept.")
        error = public(error)
        self._store.put(ticket, Ticket(form, error), len(str(error)) + _overhead(model, form))

    def _full(self, advice: str) -> Unavailable:
        return Unavailable(f"Tickets may hold {self._store.limit} bytes, and are full. {advice}")


def _overhead(model: ServedModel, request: InferRequest) -> int:
    return len(request.id.encode()) + ARRAY_BYTES * len(request.outputs or model.outputs)


def _digest(model: ServedModel, request: InferRequest) -> bytes:
    inputs: Mapping[str, Array] = request.inputs
    headers = [(name, inputs[name].dtype, inputs[name].shape) for name in sorted(inputs)]
    wishes = [(name, x.get(CLASSES, 0)) for name, x in request.outputs.items()]
    described = request.id, headers, wishes, sorted(request.parameters.items())
    digest = hashlib.sha256(ascii((model.version, described)).encode())
    for name, dtype, _ in headers:
        array = inputs[name]
        digest.update(ascii(array.tolist()).encode() if dtype.hasobject else array.tobytes())
    return digest.digest()
