"""The stream that small calls share. Those that are waiting when it is free form one message."""

import itertools
import os
import threading
from collections.abc import Callable, Iterator
from queue import SimpleQueue
from typing import Any

import grpc

from snoek_client.errors import Disconnected, error_of
from snoek_client.request import Head, Request
from snoek_client.waiting import Slot, Waiter
from snoek_proto import InvalidInput, SnoekError, Unavailable, grpc_codec
from snoek_proto import messages as pb
from snoek_proto.joined import MESSAGE_BYTES, read_group
from snoek_proto.statuses import error_for

_FEWEST_CALLS = 24  # that are worth the cost of a message of their own
_MOST_CALLS = 256  # well under the size of a queue


class JoinedStream:
    """Once it has ended, it takes no more calls, and its owner opens another."""

    def __init__(self, open: Callable[[Iterator[bytes]], Any], waiter: Waiter) -> None:
        self._waiter = waiter
        self._lock = threading.Lock()
        self._ids = itertools.count()
        self._slots: dict[int, Slot] = {}  # of the calls that are still wanted
        self._unsent: dict[int, tuple[Request, float | None]] = {}
        self._withdrawn: list[int] = []
        self._ended, self._process = False, os.getpid()
        self._wake: SimpleQueue[bool] = SimpleQueue()
        answers = open(self._messages())  # grpcio draws them in a thread of its own
        threading.Thread(target=self._receive, args=[answers], name="snoek", daemon=True).start()

    def send(self, request: Request, timeout: float | None, slot: Slot) -> int | None:
        """The call's id, or None if the stream has ended."""
        with self._lock:
            if self._ended:
                return None
            if not self._unsent:
                if os.getpid() != self._process:  # a fork leaves the threads behind
                    return None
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
            message = pb.Calls(withdrawn=self._withdrawn[:_MOST_CALLS])
            del self._withdrawn[:_MOST_CALLS]
            # With half of the open calls in each, the server works on one while we read the other.
            most = min(max(_FEWEST_CALLS, -(-len(self._slots) // 2)), _MOST_CALLS)
            for id in list(itertools.islice(self._unsent, most)):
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
            reply, ids = group.reply, group.ids[:]
            writable = list(map(bytearray, reply.raw_output_contents[:]))
            calls = read_group(grpc_codec.output_headers(reply), writable, len(ids))
            if any(isinstance(outputs, InvalidInput) for outputs in calls):
                raise ValueError("its contents do not fit its shapes")
            outcomes += zip(ids, zip(calls, itertools.repeat(reply.model_version)), strict=True)
        with self._lock:
            take = self._slots.pop
            wanted = [(slot, x) for id, x in outcomes if (slot := take(id, None)) is not None]
        self._waiter.deliver(wanted)
        return message.last
