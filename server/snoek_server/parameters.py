"""The parameters of a request that say how to run it. Most are Triton's."""

import reprlib
from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from snoek_proto import InvalidInput
from snoek_proto.inference import Parameters

MAX_NAME_LENGTH = 256  # of a sequence's id or an idempotency key

Unsigned = Annotated[int, Field(ge=0, lt=2**64)]
_UNSIGNED = "an integer from 0 to 2**64 - 1"
_FLAG = "true or false"


class Options(BaseModel):
    model_config = ConfigDict(strict=True, frozen=True)  # other parameters are not ours to judge

    seed: Unsigned | None = Field(None, description=_UNSIGNED)
    priority: Unsigned = Field(0, description=_UNSIGNED)  # 1 goes first; 0 is the model's default
    timeout: Unsigned = Field(0, description=f"microseconds, as {_UNSIGNED}")  # in the queue
    sequence_id: Unsigned | Annotated[str, Field(max_length=MAX_NAME_LENGTH)] = Field(
        0, description=f"{_UNSIGNED}, or a string of at most {MAX_NAME_LENGTH} characters"
    )
    sequence_start: bool = Field(False, description=_FLAG)
    sequence_end: bool = Field(False, description=_FLAG)
    truncate: bool = Field(False, description=_FLAG)  # a text that is too long for the model
    classification: Unsigned = Field(0, description="a count of classes")  # for every output


_DEFAULTS = Options.model_validate({})


def options_of(parameters: Parameters) -> Options:
    if not parameters:
        return _DEFAULTS
    try:
        options = Options.model_validate(parameters)
    except ValidationError as error:
        name = str(error.errors()[0]["loc"][0])
        needed, got = Options.model_fields[name].description, reprlib.repr(parameters[name])
        raise InvalidInput(f"The parameter {name!r} needs {needed}, got {got}.") from None
    if (options.sequence_start or options.sequence_end) and not options.sequence_id:
        raise InvalidInput("To start or end a sequence, give a 'sequence_id' other than 0 or ''.")
    return options
