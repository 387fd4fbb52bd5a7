"""Gives each model a queue, and each queue the threads that it draws on."""

from collections.abc import Mapping

from snoek_engine import DeviceType, Request, is_type
from snoek_proto.inference import Array
from snoek_server.repository import ServedModel
from snoek_server.scheduling.dispatcher import Dispatcher
from snoek_server.scheduling.job import Outputs
from snoek_server.scheduling.queue import Queue


class Scheduler:
    def __init__(self, threads: int) -> None:
        self._dispatchers = [Dispatcher(threads)]  # the CPU's comes first
        self._queues: dict[ServedModel, Queue] = {}

    def queue(self, model: ServedModel) -> Queue:
        if model not in self._queues:
            dispatcher = self._dispatchers[0]
            if is_type(model.pool.backend, DeviceType.GPU):  # its runs hold no CPU thread
                self._dispatchers.append(dispatcher := Dispatcher(model.pool.size))
            self._queues[model] = Queue(model, dispatcher.wake)
        return self._queues[model]

    def run_stack(
        self, queue: Queue, first: Request, stacked: Mapping[str, Array]
    ) -> Outputs | None:
        return self._dispatchers[0].run_stack(
            queue, first, stacked
        )  # only the CPU's runs are brief

    def close(self) -> None:
        for dispatcher in self._dispatchers:
            dispatcher.close()
