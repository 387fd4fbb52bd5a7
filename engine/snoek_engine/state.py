"""What a recurrent model remembers between runs."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from snoek_engine.model import Model
from snoek_engine.operators import Array
from snoek_engine.tensor import Tensor
from snoek_proto import InvalidInput, TensorInfo


class RecurrentState(Mapping[str, Tensor]):
    """A model's memories for one batch, by input name. A run that is given it advances it."""

    def __init__(self, model: Model, batch_size: int = 1) -> None:
        if not model.memories:
            raise ValueError(f"The model has no memories; its inputs are {model.inputs.names}.")
        self.batch_size, self._memories = batch_size, model.memories
        self._contracts = {name: model.inputs[name] for name, _ in model.memories}
        self._tensors: dict[str, Tensor] = {}
        self.reset()

    def reset(self, rows: int | Sequence[int] | Array | None = None) -> None:
        """Go back to zeros: all of it, or some rows of the batch, which waits for the last run."""
        for name, info in self._contracts.items():
            axis, shape = _batch_axis(info), list(info.shape or ())
            if rows is None:
                if isinstance(shape[axis], int) and shape[axis] != self.batch_size:
                    raise ValueError(f"Memory {info} cannot hold a batch of {self.batch_size}.")
                shape[axis] = self.batch_size
                values = np.zeros(shape, info.datatype.numpy)  # type: ignore[arg-type]
            else:
                values = self._tensors[name].numpy().copy()
                values.swapaxes(0, axis)[np.array(rows) if np.size(rows) else []] = 0
            self._tensors[name] = Tensor(values)

    def feed(self, inputs: Mapping[str, Any], outputs: Sequence[str]) -> dict[str, Any]:
        """The inputs and the memories, for a run that will give these outputs."""
        if lacking := [output for _, output in self._memories if output not in outputs]:
            raise ValueError(f"The state needs the output {lacking[0]!r}; the model has {outputs}.")
        if twice := [name for name in self._tensors if name in inputs]:
            raise InvalidInput(f"Input {twice[0]!r} was given, but the state supplies it.")
        return {**inputs, **self._tensors}

    def advance(self, fetch: Callable[[str], Tensor]) -> None:
        """Take the new memories from a run. `fetch` gives an output, owned, by name."""
        self._tensors = {name: fetch(output) for name, output in self._memories}

    def __getitem__(self, name: str) -> Tensor:
        return self._tensors[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._tensors)

    def __len__(self) -> int:
        return len(self._tensors)


def _batch_axis(info: TensorInfo) -> int:
    variable = info.variable_axes
    if not info.shape or len(variable) > 1:
        raise ValueError(f"A memory needs a shape with at most one variable axis, got {info}.")
    return variable[0] if variable else 0
