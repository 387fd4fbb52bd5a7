"""Weights in files beside the model's own."""

from collections import Counter
from collections.abc import Hashable
from pathlib import Path

import numpy as np
import onnx_ir as ir

from snoek_engine.operators import Array


class ExternalFiles:
    """Reads only plain files inside the model's folder, and no more bytes than they hold."""

    def __init__(self, model: Path | None) -> None:
        self._model = model
        self._read: dict[Hashable, Array] = {}  # tied weights name the same bytes
        self._bytes: Counter[Path] = Counter()

    def read(self, tensor: ir.ExternalTensor) -> Array:
        """A copy, because a mapping would follow later writes to the file."""
        if self._model is None:
            raise ValueError("load the model by its path, not as bytes")
        folder = self._model.parent.resolve()
        path = (given := folder / tensor.location).resolve()
        # In the Hugging Face cache, a model and its weights are links into one other folder.
        linked = given.parent == folder and path.parent == self._model.resolve().parent
        if not (path.is_relative_to(folder) or linked):
            raise ValueError("it is outside the model's folder")
        size, offset = path.stat().st_size, tensor.offset or 0
        if not path.is_file():
            raise ValueError("it is not a plain file")
        if tensor.length not in (None, tensor.nbytes):
            raise ValueError(f"its shape needs {tensor.nbytes:,} bytes, got {tensor.length:,}")
        if not 0 <= offset <= offset + tensor.nbytes <= size:
            raise ValueError(f"it is smaller than {offset:,} + {tensor.nbytes:,} bytes")
        key = path, offset, tensor.dtype, tensor.shape.numpy()
        if key not in self._read:
            self._bytes[path] += tensor.nbytes
            if self._bytes[path] > 2 * size:
                raise ValueError("the weights overlap, and would take over twice the file's size")
            data = np.fromfile(path, np.uint8, tensor.nbytes, offset=offset)
            if tensor.dtype.bitwidth < 8:
                self._read[key] = ir.PackedTensor(data, tensor.dtype, shape=tensor.shape).numpy()
            else:
                self._read[key] = data.view(tensor.dtype.numpy()).reshape(tensor.shape.numpy())
        return self._read[key]
