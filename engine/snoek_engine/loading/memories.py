"""Recurrent state: the outputs that become inputs of the next run."""

import json
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from pydantic import TypeAdapter, ValidationError

from snoek_proto import InvalidModel, TensorsInfo

MEMORIES_KEY = "snoek.memories"  # in a model's metadata_props


class Memory(NamedTuple):
    input: str
    output: str


ML_AGENTS = Memory("recurrent_in", "recurrent_out")  # only these names link the two
_PAIRS = TypeAdapter(list[tuple[str, str]])


def read_memories(
    metadata: Mapping[str, str], inputs: TensorsInfo, outputs: TensorsInfo
) -> tuple[Memory, ...]:
    """The pairs that the metadata declares, or else ML-Agents' pair if the model has it."""
    if MEMORIES_KEY not in metadata:
        return () if problem_with(ML_AGENTS, inputs, outputs) else (ML_AGENTS,)
    try:
        memories = tuple(map(Memory._make, _PAIRS.validate_json(metadata[MEMORIES_KEY])))
    except ValidationError as error:
        raise InvalidModel(
            f"The metadata {MEMORIES_KEY!r} needs a JSON list of [input, output] names, "
            f"got {metadata[MEMORIES_KEY][:80]!r}."
        ) from error
    for position, memory in enumerate(memories):
        problem = problem_with(memory, inputs, outputs)
        if any(memory.input == earlier.input for earlier in memories[:position]):
            problem = "that input is already a memory"
        if problem:
            raise InvalidModel(f"The metadata {MEMORIES_KEY!r} has {list(memory)}, but {problem}.")
    return memories


def with_memories(metadata: Mapping[str, str], memories: Iterable[Memory]) -> dict[str, str]:
    """The metadata, declaring only these memories if it declares any."""
    declared = {MEMORIES_KEY: json.dumps(list(memories))} if MEMORIES_KEY in metadata else {}
    return {**metadata, **declared}


def problem_with(memory: Memory, inputs: TensorsInfo, outputs: TensorsInfo) -> str:
    if memory.input not in inputs.names:
        return f"the inputs are {inputs.names}"
    if memory.output not in outputs.names:
        return f"the outputs are {outputs.names}"
    read, written = inputs[memory.input], outputs[memory.output]
    if read.datatype != written.datatype:
        return f"their types are {read.datatype} and {written.datatype}"
    return ""
