"""Optional dependencies."""

from collections.abc import Iterator
from contextlib import contextmanager

from snoek_server.settings import InvalidSettings


@contextmanager
def needs_extra(extra: str, purpose: str) -> Iterator[None]:
    """Around an import: say how to install what is missing."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise InvalidSettings(
            f"{purpose} needs the package {error.name!r}. "
            f"In Snoek's checkout, run: pip install -e '.[{extra}]'"
        ) from None
