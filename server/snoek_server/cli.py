"""The `snoek` command."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from snoek_server import inspecting, running
from snoek_server.console import plain_errors
from snoek_server.settings import Settings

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


def _duration(seconds: float) -> float:
    if not seconds > 0:
        raise typer.BadParameter(f"needs a number of seconds above 0, got {seconds}.")
    return seconds


@app.command()
def serve(
    path: Annotated[
        Path,
        typer.Argument(
            help="A model file, a folder of model files, one model's folder of "
            "VERSION/model.onnx, or a repository of NAME/VERSION/model.onnx."
        ),
    ],
    host: Annotated[
        str, typer.Option(envvar="SNOEK_HOST", help="The address to listen on.")
    ] = "127.0.0.1",
    http_port: Annotated[
        int, typer.Option(envvar="SNOEK_HTTP_PORT", min=0, max=65535, help="0 picks a free port.")
    ] = 8000,
    grpc_port: Annotated[
        int, typer.Option(envvar="SNOEK_GRPC_PORT", min=0, max=65535, help="0 picks a free port.")
    ] = 8001,
    threads: Annotated[
        int | None,
        typer.Option(
            envvar="SNOEK_THREADS",
            min=1,
            help="The compute budget of the whole server. The default is every available core.",
        ),
    ] = None,
    backend: Annotated[
        str, typer.Option(envvar="SNOEK_BACKEND", help="auto, cpu, cuda or reference.")
    ] = "auto",
    precision: Annotated[
        Literal["exact", "fast"],
        typer.Option(
            envvar="SNOEK_PRECISION",
            case_sensitive=False,
            help="fast lets a GPU round the operands of products to TF32.",
        ),
    ] = "exact",
    allow_unauthenticated: Annotated[
        bool,
        typer.Option(
            "--allow-unauthenticated",
            envvar="SNOEK_ALLOW_UNAUTHENTICATED",
            help="Allow a --host beyond loopback. Whoever can reach it can use the models.",
        ),
    ] = False,
    ticket_seconds: Annotated[
        float,
        typer.Option(
            envvar="SNOEK_TICKET_SECONDS",
            callback=_duration,
            help="How long a ticket's result waits to be fetched.",
        ),
    ] = 600,
    ticket_bytes: Annotated[
        int,
        typer.Option(envvar="SNOEK_TICKET_BYTES", min=0, help="What all tickets may hold."),
    ] = 512 * 2**20,
    sequence_seconds: Annotated[
        float,
        typer.Option(
            envvar="SNOEK_SEQUENCE_SECONDS",
            callback=_duration,
            help="How long an idle sequence keeps its state.",
        ),
    ] = 600,
    sequence_bytes: Annotated[
        int,
        typer.Option(envvar="SNOEK_SEQUENCE_BYTES", min=0, help="What all sequences may hold."),
    ] = 256 * 2**20,
) -> None:
    """Serve models over REST and gRPC."""
    from snoek_server.server import run  # slow to import, and --help should not wait for it

    with plain_errors():
        run(
            Settings(
                path=path,
                host=host,
                http_port=http_port,
                grpc_port=grpc_port,
                threads=threads,
                backend=backend,
                precision=precision,
                allow_unauthenticated=allow_unauthenticated,
                ticket_seconds=ticket_seconds,
                ticket_bytes=ticket_bytes,
                sequence_seconds=sequence_seconds,
                sequence_bytes=sequence_bytes,
            )
        )


app.command()(inspecting.inspect)
app.command()(running.run)


@app.command()
def compare(
    model: Annotated[Path, typer.Argument(help="An .onnx or .nn file.")],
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
