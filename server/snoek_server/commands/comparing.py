"""`snoek compare`."""

from pathlib import Path

from snoek_engine import WorkerConfig, create_worker, load_model
from snoek_engine.samples import sample_inputs
from snoek_server.backends import backend_named
from snoek_server.commands.tensor_files import read_inputs
from snoek_server.files.discovery import model_path
from snoek_server.terminal import printable


def compare_backends(
    path: Path, inputs: Path | None, backend: str, against: str, tolerance: float, seed: int
) -> str:
    """Says that the backends agree, or raises Mismatch."""
    other = backend_named(against, "--against")
    config = WorkerConfig(compare_against=other, compare_tolerance=tolerance, seed=seed)
    model = load_model(model_path(path))
    if inputs is None:
        arrays = sample_inputs(model.inputs, seed=seed)
    else:
        arrays = read_inputs([str(inputs)], model.inputs)
    with create_worker(model, backend_named(backend), config) as worker:
        worker.execute_and_wait(arrays)
    shapes = ", ".join(f"{name} {list(array.shape)}" for name, array in arrays.items())
    return printable(
        f"The {worker.backend} and {other} backends agree at every step, within {tolerance:g} of "
        f"its scale, on {shapes or 'no inputs'}."
    )
