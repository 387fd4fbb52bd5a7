"""The `snoek` command."""

from collections.abc import Sequence
from functools import wraps
from pathlib import Path
from typing import Annotated, Any

import typer

from snoek_server.commands import benching, inspecting, running
from snoek_server.settings import Settings
from snoek_server.terminal import plain_errors

# Plain help, because the boxed kind cuts long option names short at 80 columns.
app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)


@app.callback()
def snoek() -> None:
    """An inference server for ONNX models."""


_FROM_VARIABLES = {"auto_envvar_prefix": "SNOEK"}
_with_settings = wraps(Settings, assigned=["__annotations__"], updated=[])  # each is an option


def settings_from(arguments: Sequence[str]) -> Settings:
    """What `snoek serve` makes of these arguments, and of the SNOEK_* variables."""
    parser = typer.Typer(add_completion=False)
    parser.command("serve", context_settings=_FROM_VARIABLES)(
        _with_settings(lambda **x: Settings(**x))
    )
    settings: Settings = typer.main.get_command(parser).main(arguments, standalone_mode=False)
    return settings


@app.command(context_settings=_FROM_VARIABLES)
@_with_settings
def serve(**options: Any) -> None:
    """Serve models over REST and gRPC."""
    from snoek_server.server import run  # slow to import, and --help should not wait for it

    with plain_errors():
        run(Settings(**options))


app.command()(inspecting.inspect)
app.command()(running.run)
app.command()(benching.bench)


@app.command()
def compare(
    model: Annotated[Path, typer.Argument(help="A model's file or folder, or hf://OWNER/NAME.")],
    inputs: Annotated[
        Path | None,
        typer.Option(help="A file of inputs, as for `snoek run`. The default is random ones."),
    ] = None,
    backend: Annotated[str, typer.Option(help="The backend to check.")] = "cpu",
    against: Annotated[str, typer.Option(help="The backend to check it against.")] = "reference",
    tolerance: Annotated[
        float, typer.Option(min=0, help="As a share of each step's scale.")
    ] = 1e-4,
    seed: Annotated[int, typer.Option(min=0, help="For random inputs, and for sampling.")] = 0,
) -> None:
    """Run each step of a model on two backends, and name the first that differs."""
    from snoek_engine import Mismatch
    from snoek_server.commands.comparing import compare_backends

    with plain_errors(exit_code=lambda error: 1 if isinstance(error, Mismatch) else 2):
        typer.echo(compare_backends(model, inputs, backend, against, tolerance, seed))


def main() -> None:
    app()
