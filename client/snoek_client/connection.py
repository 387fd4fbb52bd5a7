"""Sees calls through: waits until their deadline, and repeats those that can safely be repeated."""

import random
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

from google.protobuf.message import Message

from snoek_client.channel import Attempt, Channel
from snoek_client.errors import CLOSED, Disconnected
from snoek_client.request import Request, Target
from snoek_client.waiting import Deadline
from snoek_proto import InvalidInput, SnoekError, TensorsInfo, Unavailable
from snoek_proto import messages as pb
from snoek_proto.conversion import Inputs, Types, convert

T = TypeVar("T")

_FIRST_PAUSE, _LONGEST_PAUSE = 0.02, 0.5  # seconds between attempts
_TIDYING_SECONDS = 5
_NEVER = Deadline(None)


@dataclass(frozen=True)
class ModelMetadata:
    name: str
    version: str
    versions: tuple[str, ...]
    inputs: TensorsInfo
    outputs: TensorsInfo


@dataclass(frozen=True)
class ModelStatus:
    name: str
    version: str
    state: str  # READY, LOADING or UNAVAILABLE
    reason: str


class Connection:
    def __init__(self, channel: Channel, timeout: float | None, retry_seconds: float) -> None:
        self.channel, self._waiter = channel, channel.waiter
        self._timeout, self._retry_seconds = Deadline(timeout).seconds, retry_seconds
        self._reached = False  # whether the last attempt found the server
        self._types: dict[tuple[str, str], Types] = {}

    def deadline(self, timeout: float | None = None) -> Deadline:
        seconds = self._timeout if timeout is None else timeout
        return _NEVER if seconds is None else Deadline(seconds)

    async def metadata(self, model: str, version: str, deadline: Deadline) -> ModelMetadata:
        found = await self._contract(model, version, deadline)
        inputs, outputs = map(TensorsInfo.from_json, (found.inputs, found.outputs))
        return ModelMetadata(model, found.version, tuple(found.versions), inputs, outputs)

    async def input_types(self, model: str, version: str, deadline: Deadline) -> Types:
        """Asks the server, and remembers its answer."""
        inputs = TensorsInfo.from_json((await self._contract(model, version, deadline)).inputs)
        types = self._types[model, version] = {x.name: x.datatype.numpy for x in inputs}
        return types

    async def send(
        self,
        target: Target,
        inputs: Inputs,
        deadline: Deadline,
        how: Callable[[Request, Deadline], Awaitable[T]],
    ) -> T:
        """Convert the inputs to the model's types, and send them."""
        model = target[:2]
        if (known := self._types.get(model)) is None:
            types = await self.input_types(*model, deadline)
            return await how(Request(target, convert(inputs, types)), deadline)
        try:
            return await how(Request(target, convert(inputs, known)), deadline)
        except InvalidInput:
            # The model may have been replaced since we asked.
            if (types := await self.input_types(*model, deadline)) == known:
                raise
        return await how(Request(target, convert(inputs, types)), deadline)

    def call(
        self, method: str, message: Message, deadline: Deadline, *, repeatable: bool = True
    ) -> Awaitable[Any]:
        return self.persist(partial(self.channel.call, method), message, deadline, repeatable)

    async def tidy(self, method: str, message: Message) -> None:
        """Free something on the server that would otherwise expire by itself."""
        deadline = Deadline(_TIDYING_SECONDS)
        with suppress(SnoekError):
            await self.outcome(self.channel.call(method, message, deadline), deadline)

    async def persist(
        self,
        start: Callable[[T, Deadline], Attempt],
        message: T,
        deadline: Deadline,
        repeatable: bool = True,
        begun: Attempt | None = None,
    ) -> Any:
        """A refusal changes nothing, so any call is tried again after one.

        After a broken connection, only a `repeatable` call is. `begun` is the first attempt.
        """
        pause, give_up = _FIRST_PAUSE, None
        while True:
            try:
                if not (repeatable or self._reached):
                    await self._reach(deadline)
                return await self.outcome(begun or start(message, deadline), deadline)
            except Unavailable as error:
                self._reached, begun = False, None
                give_up = give_up or time.monotonic() + self._retry_seconds
                delay = pause * random.uniform(0.5, 1)  # or refused callers would return together
                unsafe = isinstance(error, Disconnected) and not repeatable
                if unsafe or time.monotonic() >= give_up or deadline.within(delay):
                    raise
            await self.sleep(delay)
            pause = min(2 * pause, _LONGEST_PAUSE)

    async def outcome(self, attempt: Attempt, deadline: Deadline) -> Any:
        slot, withdraw = attempt
        try:
            if (outcome := await self._waiter.wait(slot, deadline.left())) is None:
                raise deadline.exceeded()
        except BaseException:  # a cancelled task and Ctrl+C, too
            withdraw()
            raise
        if isinstance(outcome, SnoekError):
            closed = self.channel.closed and isinstance(outcome, Disconnected)
            # A copy: the slot holds this one, and its traceback would hold the slot.
            raise SnoekError(CLOSED) if closed else type(outcome)(*outcome.args)
        self._reached = True
        return outcome

    async def sleep(self, seconds: float) -> None:
        await self._waiter.wait(self._waiter.slot(), seconds)

    async def _reach(self, deadline: Deadline) -> None:
        """Learn that there is no server from a call whose fate does not matter."""
        try:
            await self.outcome(self.channel.ask("ServerLive", pb.ServerLiveRequest()), deadline)
        except Disconnected as error:
            raise Unavailable(*error.args) from None

    def _contract(self, model: str, version: str, deadline: Deadline) -> Awaitable[Any]:
        message = pb.ModelMetadataRequest(name=model, version=version)
        return self.persist(lambda x, _: self.channel.ask("ModelContract", x), message, deadline)
