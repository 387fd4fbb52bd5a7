"""The models that a server offers, from their files to warm pools of workers."""

from snoek_server.repository.live import Asleep, Repository
from snoek_server.repository.served import ServedModel

__all__ = ["Asleep", "Repository", "ServedModel"]
