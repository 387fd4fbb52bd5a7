"""The real models, which are built outside the repository."""

import os
from pathlib import Path

import numpy as np
import pytest

FOLDER = Path(os.environ.get("SNOEK_TEST_MODELS", Path(__file__).parents[1] / "benchmarks/models"))


def built(name):
    path = FOLDER.absolute() / name / "1" / "model.onnx"
    if not path.exists():
        pytest.skip("the real models are not built; `python -m benchmarks.corpus` builds them")
    return path


def samples(name):
    """Text is saved in numpy's own string type, which needs no pickling."""
    return {
        file.stem: {
            k: x.astype(object) if x.dtype.kind == "U" else x for k, x in np.load(file).items()
        }
        for file in sorted((FOLDER / name / "samples").glob("*.npz"))
    }
