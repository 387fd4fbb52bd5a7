"""An inference request and its reply, whichever transport carries them."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any, TypeVar

from numpy.typing import NDArray

from snoek_proto.contracts import MAX_TENSORS
from snoek_proto.errors import InvalidInput

MAX_REQUEST_BYTES = 64 * 2**20
MAX_ELEMENTS = 2**26  # of one tensor
MAX_STRINGS = 2**18  # of one BYTES tensor, where each element is an object of Python's

Array = NDArray[Any]
Parameters = Mapping[str, object]
T = TypeVar("T")

# Ignoring one of these would answer a different question from the one that was asked.
_UNSUPPORTED = {
    "classification": "the classification extension",
    "shared_memory_region": "shared memory",
}


@dataclass(frozen=True, slots=True)
class InferRequest:
    """`outputs` holds the outputs wanted, in order, with their parameters; empty means all."""

    inputs: Mapping[str, Array]
    outputs: Mapping[str, Parameters] = field(default_factory=dict)
    parameters: Parameters = field(default_factory=dict)
    id: str = ""

    def wants_binary(self, output: str) -> bool:
        by_default = self.parameters.get("binary_data_output")
        return self.outputs.get(output, {}).get("binary_data", by_default) is True

    def without_inputs(self) -> "InferRequest":
        """No more than is needed to write the reply."""
        outputs = {name: {"binary_data": self.wants_binary(name)} for name in self.outputs}
        by_default = self.parameters.get("binary_data_output") is True
        return InferRequest({}, outputs, {"binary_data_output": by_default}, self.id)


class TicketState(StrEnum):
    QUEUED = "queued"
    RUNNING = "running"
    DONE = "done"
    FAILED = "failed"


@dataclass(frozen=True, slots=True)
class InferReply:
    model_name: str
    model_version: str
    outputs: Mapping[str, Array]
    id: str = ""


def supported(parameters: Parameters) -> Parameters:
    """Return the parameters, unless they ask for an extension that Snoek lacks."""
    for key, feature in _UNSUPPORTED.items():
        if parameters.get(key):
            raise InvalidInput(f"Snoek does not support {feature}; remove the parameter {key!r}.")
    return parameters


def by_name(role: str, items: Iterable[tuple[str, T]]) -> dict[str, T]:
    """Collect a message's inputs or outputs, of which none may come twice."""
    named: dict[str, T] = {}
    for name, item in items:
        if name in named:
            raise InvalidInput(f"The {role} {name!r} is given twice.")
        if len(named) == MAX_TENSORS:
            raise InvalidInput(f"There are more than {MAX_TENSORS} {role}s.")
        named[name] = item
    return named
