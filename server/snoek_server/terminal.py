"""Lines for the person who started the server."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

import typer

from snoek_proto import SnoekError


def printable(text: str) -> str:
    """Escape control characters: names come from model files, and must not drive the terminal."""
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)


def say(*lines: str) -> None:
    with suppress(BrokenPipeError):  # losing the reader is no reason to stop serving
        print("\n".join(map(printable, lines)), flush=True)


@contextmanager
def plain_errors(exit_code: Callable[[SnoekError], int] = lambda _: 1) -> Iterator[None]:
    try:
        yield
    except SnoekError as error:
        lines = map(printable, f"Error: {error}".split("\n"))
        typer.echo("\n".join(lines), err=True)
        raise typer.Exit(exit_code(error)) from None
