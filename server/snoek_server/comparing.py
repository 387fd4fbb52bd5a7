"""`snoek compare`."""

from pathlib import Path

import numpy as np

from snoek_engine import TensorInfo, WorkerConfig, create_worker, load_model
from snoek_proto.inference import Array
from snoek_server.backends import backend_named
from snoek_server.discovery import model_path
from snoek_server.tensor_files import read_inputs
from snoek_server.terminal import printable


def compare_backends(
    path: Path, inputs: Path | None, backend: str, against: str, tolerance: float, seed: int
) -> str:
    """Says that the backends agree, or raises Mismatch."""
    other = backend_named(against, "--against")
    config = WorkerConfig(compare_against=other, compare_tolerance=tolerance, seed=seed)
    model, rng = load_model(model_path(path)), np.random.default_rng(seed)
    if inputs is None:
        arrays = {str(x.name): _random(x, rng) for x in model.inputs}
    else:
        arrays = read_inputs([str(inputs)], model.inputs)
    with create_worker(model, backend_named(backend), config) as worker:
        worker.execute_and_wait(arrays)
    shapes = ", ".join(f"{name} {list(array.shape)}" for name, array in arrays.items())
    return printable(
        f"The {worker.backend} and {other} backends agree at every step, within {tolerance:g} of "
        f"its scale, on {shapes or 'no inputs'}."
    )


def _random(info: TensorInfo, rng: np.random.Generator) -> Array:
    """Values from 0 to 1, which suit pixels, masks and indices alike."""
    shape, dtype = info.smallest_shape, info.datatype.numpy
    if dtype.kind == "O":
        return np.full(shape, b"0", dtype)
    return np.asarray(
        rng.random(shape) if dtype.kind == "f" else rng.integers(2, size=shape), dtype
    )
