"""The `snoek` command."""

from functools import wraps
from pathlib import Path
from typing import Annotated, Any

import typer

from snoek_server import inspecting, running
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


@app.command(context_settings={"auto_envvar_prefix": "SNOEK"})
@wraps(Settings, assigned=["__annotations__"], updated=[])  # its fields are the options
def serve(**options: Any) -> None:
    """Serve models over REST and gRPC."""
    from snoek_server.server import run  # slow to import, and --help should not wait for it

    with plain_errors():
        run(Settings(**options))


app.command()(inspecting.inspect)
app.command()(running.run)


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
    from snoek_server.comparing import compare_backends

    with plain_errors(exit_code=lambda error: 1 if isinstance(error, Mismatch) else 2):
        typer.echo(compare_backends(model, inputs, backend, against, tolerance, seed))


def main() -> None:
    app()
