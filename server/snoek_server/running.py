"""`snoek run`."""

from pathlib import Path
from typing import Annotated

import typer

from snoek_proto import DataType, InvalidInput
from snoek_server.terminal import plain_errors, say


def run(
    model: Annotated[Path, typer.Argument(help="An .onnx or .nn file.")],
    inputs: Annotated[
        list[str] | None,
        typer.Argument(help="Files of inputs: .npy, .npz or JSON. NAME=FILE names a lone array."),
    ] = None,
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", help="An .npy, .npz or .json file, or - to print JSON."),
    ] = None,
    backend: Annotated[str, typer.Option(help="cpu, cuda or reference.")] = "cpu",
    seed: Annotated[int | None, typer.Option(min=0, help="For a model that samples.")] = None,
) -> None:
    """Run a model once, on inputs from files."""
    import numpy as np  # these are slow to import, and --help should not wait for them

    from snoek_engine import WorkerConfig, create_worker, load_model
    from snoek_server import tensor_files
    from snoek_server.backends import backend_named

    with plain_errors():
        kind, to_file = backend_named(backend), output not in (None, Path("-"))
        if output and to_file and output.suffix not in tensor_files.OUTPUT_FORMATS:
            raise InvalidInput(f"--output needs an .npy, .npz or .json file, or -, got {output}.")
        loaded = load_model(model)
        if output and output.suffix == ".npy" and len(loaded.outputs) > 1:
            raise InvalidInput(
                f"An .npy file holds one array; use .npz for {loaded.outputs.names}."
            )
        arrays = tensor_files.read_inputs(inputs or [], loaded.inputs)
        with create_worker(loaded, kind, WorkerConfig(seed=seed)) as worker:
            outputs = worker.execute_and_wait(arrays)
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
                say(*np.array2string(tensor_files.plain(array), 100, threshold=200).split("\n"))
