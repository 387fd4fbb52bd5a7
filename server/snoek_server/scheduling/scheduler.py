"""Gives each model a queue, and each queue the threads that it draws on."""

from snoek_engine import DeviceType, is_type
from snoek_server.repository import ServedModel
from snoek_server.scheduling.dispatcher import Dispatcher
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

    def close(self) -> None:
        for dispatcher in self._dispatchers:
            dispatcher.close()
