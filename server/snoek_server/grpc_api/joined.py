"""JoinedInfer: many calls in each message, each started and answered as if it came alone."""

import asyncio
import math
from collections import deque
from dataclasses import dataclass, field
from functools import partial

from snoek_proto import DeadlineExceeded, InvalidInput, grpc_codec
from snoek_proto import messages as pb
from snoek_proto.inference import InferReply, InferRequest, by_name
from snoek_proto.joined import MAX_CALLS, MESSAGE_BYTES, Layout, layout_of, read_group
from snoek_server.failures import explain
from snoek_server.grpc_api.calls import Context, parse
from snoek_server.grpc_api.stream import MAX_UNSENT, MAX_UNSENT_BYTES, Stream
from snoek_server.service import Service, Work


@dataclass(slots=True)
class _Draft:
    """A message that answers are still added to."""

    message: pb.Answers = field(default_factory=pb.Answers)
    groups: dict[tuple[str, str, str, Layout], tuple[list[int], list[bytes]]] = field(
        default_factory=dict
    )
    calls: int = 0
    size: int = 0

    def add(self, id: int, outcome: InferReply | Exception) -> None:
        if isinstance(outcome, InferReply):
            try:
                self._add_reply(id, outcome)
            except Exception as error:
                return self.add(id, error)
        else:
            status, text = explain(outcome)
            self.message.failures.add(id=id, code=status.grpc.name, message=text)
        self.calls += 1
        return None

    def serialized(self) -> bytes:
        for group, (ids, raws) in zip(self.message.groups, self.groups.values(), strict=True):
            group.ids.extend(ids)
            group.reply.raw_output_contents.extend(raws)
        return self.message.SerializeToString()

    def _add_reply(self, id: int, reply: InferReply) -> None:
        raws = grpc_codec.contents_of(reply.outputs)
        key = reply.model_name, reply.model_version, reply.id, layout_of(reply.outputs)
        if (group := self.groups.get(key)) is None:
            grpc_codec.reply_head(reply, self.message.groups.add().reply)
            group = self.groups[key] = [], []
            self.size += len(reply.id)
        group[0].append(id)
        group[1].extend(raws)
        self.size += sum(map(len, raws))


class JoinedStream(Stream):
    def __init__(self, service: Service, context: Context) -> None:
        super().__init__(service, context)
        self._open: dict[int, Work] = {}
        self._timers: dict[int, asyncio.TimerHandle] = {}
        self._drafts: deque[_Draft] = deque()

    def accept(self, wire: bytes) -> None:
        message = parse(pb.Calls, wire)
        groups = message.groups
        if (
            max(len(groups), len(message.withdrawn)) > MAX_CALLS
            or sum(len(group.ids) for group in groups) > MAX_CALLS
        ):
            raise InvalidInput(f"A message may start {MAX_CALLS} calls, and withdraw as many.")
        for id in message.withdrawn:
            self._withdraw(id)
        for group in groups:
            self._start(group)

    def take(self) -> bytes | None:
        return self._drafts.popleft().serialized() if self._drafts else None

    def backed_up(self) -> bool:
        calls, size = sum(x.calls for x in self._drafts), sum(x.size for x in self._drafts)
        return calls > MAX_UNSENT or size > MAX_UNSENT_BYTES

    def idle(self) -> bool:
        return not (self._open or self._drafts)

    async def finish(self, *, stopping: bool) -> None:
        await self.context.write(pb.Answers(last=True).SerializeToString())

    def abandon(self) -> None:
        for id in list(self._open):
            self._withdraw(id)
        self._drafts.clear()

    def _start(self, group: pb.Calls.Group) -> None:
        ids, message, timeout = group.ids[:], group.request, group.timeout
        if len(set(ids)) < len(ids) or not self._open.keys().isdisjoint(ids):
            raise InvalidInput("Two calls that are open at once have the same id.")
        try:
            if not 0 <= timeout < math.inf:
                raise InvalidInput(f"'timeout' needs a number of seconds from 0 up, got {timeout}.")
            head = grpc_codec.decode_head(message)
            named = by_name("input", ((x.name, x) for x in grpc_codec.input_headers(message)))
            calls = read_group(list(named.values()), message.raw_input_contents[:], len(ids))
        except Exception as error:
            for id in ids:
                self._ended(id, error)
            return

        model, version = message.model_name, message.model_version
        deadline = timeout or self.context.time_remaining()
        start, ended, later = self.service.start, self._ended, asyncio.get_running_loop().call_later
        for id, inputs in zip(ids, calls, strict=True):
            if isinstance(inputs, InvalidInput):
                ended(id, inputs)
                continue
            try:
                request = InferRequest(inputs, head.outputs, head.parameters, head.id)
                self._open[id] = start(model, version, request, partial(ended, id), deadline)
            except Exception as error:
                ended(id, error)
            else:
                if timeout:
                    self._timers[id] = later(timeout, self._expire, id, timeout)

    def _ended(self, id: int, outcome: InferReply | Exception) -> None:
        self._close(id)
        drafts = self._drafts
        if not drafts or drafts[-1].size > MESSAGE_BYTES:
            drafts.append(_Draft())
            self.changed.set()
        drafts[-1].add(id, outcome)

    def _expire(self, id: int, seconds: float) -> None:
        self._withdraw(id)
        self._ended(id, DeadlineExceeded(f"No answer came in {seconds:g} s."))

    def _withdraw(self, id: int) -> None:
        if (work := self._close(id)) is not None:
            work.cancel()

    def _close(self, id: int) -> Work | None:
        if self._timers and (timer := self._timers.pop(id, None)):
            timer.cancel()
        return self._open.pop(id, None)
