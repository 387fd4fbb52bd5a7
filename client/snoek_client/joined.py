"""The stream that small calls share. Those that are waiting when it is free form one message."""

import itertools
import threading
from collections.abc import Callable, Iterator
from queue import SimpleQueue
from typing import Any

import grpc

from snoek_client.errors import Disconnected, error_of
from snoek_client.request import Head, Request
from snoek_client.waiting import Slot, Waiter
from snoek_proto import SnoekError, Unavailable, grpc_codec
from snoek_proto import messages as pb
from snoek_proto.inference import InferReply
from snoek_proto.joined import MESSAGE_BYTES, each_call
from snoek_proto.raw import from_raw
from snoek_proto.statuses import error_for

_CALLS_IN_A_MESSAGE = 256  # well under a queue's size, and few enough to keep both ends busy


class JoinedStream:
    """Once it has ended, it takes no more calls, and its owner opens another."""

    def __init__(self, open: Callable[[Iterator[bytes]], Any], waiter: Waiter) -> None:
        self._waiter = waiter
        self._lock = threading.Lock()
        self._ids = itertools.count()
        self._slots: dict[int, Slot] = {}  # of the calls that are still wanted
        self._unsent: dict[int, tuple[Request, float | None]] = {}
        self._withdrawn: list[int] = []
        self._ended = False
        self._wake: SimpleQueue[bool] = SimpleQueue()
        answers = open(self._messages())  # grpcio draws them in a thread of its own
        threading.Thread(target=self._receive, args=[answers], name="snoek", daemon=True).start()

    def send(self, request: Request, timeout: float | None, slot: Slot) -> int | None:
        """The call's id, or None if the stream has ended."""
        with self._lock:
            if self._ended:
                return None
            if not self._unsent:
                self._wake.put(True)
            id = next(self._ids)
            self._slots[id], self._unsent[id] = slot, (request, timeout)
        return id

    def withdraw(self, id: int) -> None:
        with self._lock:
            if self._slots.pop(id, None) is not None and self._unsent.pop(id, None) is None:
                self._withdrawn.append(id)
                self._wake.put(True)

    def stop_sending(self) -> None:
        """Safe in a finalizer, since it takes no lock."""
        self._wake.put(False)

    def _messages(self) -> Iterator[bytes]:
        while self._wake.get():
            while self._unsent or self._withdrawn:
                yield self._next_message()

    def _next_message(self) -> bytes:
        groups: dict[tuple[Head, float | None], tuple[list[int], list[bytes]]] = {}
        size = 0
        with self._lock:
            message = pb.Calls(withdrawn=self._withdrawn[:_CALLS_IN_A_MESSAGE])
            del self._withdrawn[:_CALLS_IN_A_MESSAGE]
            for id in list(itertools.islice(self._unsent, _CALLS_IN_A_MESSAGE)):
                request, timeout = self._unsent.pop(id)
                if (group := groups.get(key := (request.head, timeout))) is None:
                    group = groups[key] = [], []
                group[0].append(id)
                group[1].extend(request.contents or ())
                if (size := size + request.size) > MESSAGE_BYTES:
                    break
        for (head, timeout), (ids, contents) in groups.items():
            added = message.groups.add(ids=ids, request=head.message, timeout=timeout)
            added.request.raw_input_contents.extend(contents)
        return message.SerializeToString()

    def _receive(self, answers: Any) -> None:
        failure: SnoekError = Disconnected("The server ended the stream.")
        try:
            for wire in answers:
                if self._deliver(pb.Answers.FromString(wire)):
                    failure = Unavailable("The server is stopping.")
                    break
                del wire  # or an idle stream would hold its last reply
        except grpc.RpcError:
            failure = error_of(answers)
        except Exception as error:
            failure = SnoekError(f"The server's answer cannot be read: {error}")
        answers.cancel()
        self.stop_sending()
        with self._lock:
            self._ended = True
            slots, self._slots, self._unsent, self._withdrawn = self._slots, {}, {}, []
        self._waiter.deliver((slot, type(failure)(*failure.args)) for slot in slots.values())

    def _deliver(self, message: pb.Answers) -> bool:
        outcomes: list[tuple[int, object]] = [
            (x.id, error_for(grpc.StatusCode[x.code], x.message)) for x in message.failures
        ]
        for group in message.groups:
            reply, ids = group.reply, group.ids
            model, version = reply.model_name, reply.model_version
            headers = grpc_codec.output_headers(reply)
            names = [header.name for header in headers]
            writable: list[Any] = list(map(bytearray, reply.raw_output_contents))
            for id, raws in zip(ids, each_call(writable, len(ids), len(names)), strict=True):
                outputs = dict(zip(names, map(from_raw, headers, raws), strict=True))
                outcomes.append((id, InferReply(model, version, outputs)))
        with self._lock:
            take = self._slots.pop
            wanted = [(slot, x) for id, x in outcomes if (slot := take(id, None)) is not None]
        self._waiter.deliver(wanted)
        return message.last
