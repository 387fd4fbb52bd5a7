"""Who is asking. Each transport sets it before it calls the service."""

from contextvars import ContextVar
from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Caller:
    # A digest of its key, the same on every replica. It is empty where no key is needed.
    owner: str = ""


CALLER = ContextVar("caller", default=Caller())  # noqa: B039 (it is frozen)


def current_owner() -> str:
    """Ask while accepting a request: a later callback may run in another caller's context."""
    return CALLER.get().owner
