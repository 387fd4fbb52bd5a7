"""Who is asking. Each transport sets it before it calls the service."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from snoek_server.monitoring.visits import Visit


class Caller(NamedTuple):
    # A digest of its key, the same on every replica. It is empty where no key is needed.
    owner: str = ""
    stranger: bool = False  # it lacks a key that it would need for anything but a health check
    visit: "Visit | None" = None  # if its request is logged or traced


CALLER = ContextVar("caller", default=Caller())  # noqa: B039 (it is a tuple)


def current_owner() -> str:
    """Ask while accepting a request: a later callback may run in another caller's context."""
    return CALLER.get().owner


@contextmanager
def acting_for(caller: Caller) -> Iterator[None]:
    token = CALLER.set(caller)
    try:
        yield
    finally:
        CALLER.reset(token)
