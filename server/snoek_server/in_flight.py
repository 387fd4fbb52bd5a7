"""A bound on what one transport holds of requests that it is still reading."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from snoek_proto import Unavailable
from snoek_proto.inference import MAX_REQUEST_BYTES

MODEST_BYTES = 2**20  # the event loop reads this much in a few milliseconds
MAX_BYTES_IN_FLIGHT = 8 * MAX_REQUEST_BYTES


class InFlight:
    def __init__(self) -> None:
        self._total = 0

    @contextmanager
    def reading(self) -> Iterator[Callable[[int], None]]:
        """Gives what to tell a request's size so far. Modest ones are never refused."""
        counted = 0

        def reached(size: int) -> None:
            nonlocal counted
            if size <= MODEST_BYTES:
                return
            self._total, counted = self._total + size - counted, size
            if self._total > MAX_BYTES_IN_FLIGHT:
                raise Unavailable(
                    f"Large requests that are still being read may hold {MAX_BYTES_IN_FLIGHT} "
                    "bytes in all, and do. Try again later."
                )

        try:
            yield reached
        finally:
            self._total -= counted
