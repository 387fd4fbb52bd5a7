"""`snoek run`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from snoek_proto import DataType, InvalidInput
from snoek_server.terminal import plain_errors, say

if TYPE_CHECKING:
    from snoek_proto.inference import Array

BEST = 5  # classes that are shown for each row


def run(
    model: Annotated[Path, typer.Argument(help="A model's file or folder, or hf://OWNER/NAME.")],
    inputs: Annotated[
        list[str] | None,
        typer.Argument(help="Files: .npy, .npz, JSON or images. NAME=FILE names a lone input."),
    ] = None,
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", help="An .npy, .npz or .json file, or - to print JSON."),
    ] = None,
    backend: Annotated[str, typer.Option(help="cpu, cuda or reference.")] = "cpu",
    seed: Annotated[int | None, typer.Option(min=0, help="For a model that samples.")] = None,
    text: Annotated[list[str] | None, typer.Option(help="A text. Repeat it for more.")] = None,
    text_pair: Annotated[list[str] | None, typer.Option(help="The second text of a pair.")] = None,
    truncate: Annotated[bool, typer.Option("--truncate", help="Cut texts to fit.")] = False,
    only: Annotated[list[str] | None, typer.Option(help="An output to keep.")] = None,
) -> None:
    """Run a model once, on texts or on inputs from files."""
    from snoek_engine import load_model  # slow to import, and --help should not wait for these
    from snoek_proto.media import TEXT, TEXT_PAIR
    from snoek_server.backends import backend_named
    from snoek_server.commands import tensor_files
    from snoek_server.files.discovery import model_path
    from snoek_server.media.offline import run_once
    from snoek_server.parameters import options_of

    with plain_errors():
        kind, to_file = backend_named(backend), output not in (None, Path("-"))
        if output and to_file and output.suffix not in tensor_files.OUTPUT_FORMATS:
            raise InvalidInput(f"--output needs an .npy, .npz or .json file, or -, got {output}.")
        loaded = load_model(model := model_path(model))
        if output:
            tensor_files.check_format(output, only or loaded.outputs.names)
        typed = {TEXT: text or [], TEXT_PAIR: text_pair or []}
        arrays = tensor_files.read_inputs(inputs or [], loaded.inputs, typed)
        options = options_of({"seed": seed, "truncate": truncate})
        outputs, labels = run_once(model, loaded, kind, arrays, options, only or [])
        if output and to_file:
            tensor_files.write_outputs(outputs, output)
        elif output:
            say(tensor_files.as_json(outputs))
            return
        for name, array in outputs.items():
            say(f"{name}: {DataType.of(array.dtype)} {list(array.shape)}")
            if name in loaded.labels:
                say(f"classes {list(loaded.labels[name])}")
            if not output:
                say(*_shown(name, array, labels.get(name)))


def _shown(name: str, array: "Array", labels: list[str] | None) -> list[str]:
    import numpy as np

    from snoek_server.classification import classify
    from snoek_server.commands.tensor_files import plain

    lines = np.array2string(plain(array), 100, threshold=200).split("\n")
    if labels and array.ndim == 2:
        best = [b"  ".join(row).decode() for row in classify(name, array, BEST, labels)]
        return best if len(labels) > BEST else lines + best
    return lines
