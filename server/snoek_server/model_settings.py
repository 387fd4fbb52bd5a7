"""What an optional `model.toml` says about one model."""

import reprlib
import tomllib
from pathlib import Path
from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field, PositiveInt, ValidationError

from snoek_server.media.settings import ImageSettings, TextSettings
from snoek_server.settings import InvalidSettings

Duration = Annotated[float, Field(ge=0, allow_inf_nan=False)]


class ModelSettings(BaseModel):
    model_config = ConfigDict(strict=True, frozen=True, extra="forbid")

    batching: bool = True
    max_batch_size: PositiveInt | None = None  # rows; by default, measured cost decides
    window_ms: Duration = 0
    priority: PositiveInt = 5
    timeout_ms: Duration = 0
    max_queue_size: PositiveInt = 1024
    max_queue_bytes: PositiveInt = 256 * 2**20
    max_queue_seconds: Duration = 30
    state: dict[str, str] = {}  # from each input of a sequence's state to the output that feeds it
    text: TextSettings | None = None
    image: ImageSettings | None = None


def read_model_settings(model: Path) -> ModelSettings:
    """From NAME.toml beside NAME.onnx, or `model.toml` beside it or beside its version's folder."""
    places = [model.with_suffix(".toml"), model.with_name("model.toml")]
    if model.stem == "model" and model.absolute().parent.name.isdigit():
        places.append(model.absolute().parent.with_name("model.toml"))
    path = next(filter(Path.is_file, places), None)
    if path is None:
        return ModelSettings()
    try:
        return ModelSettings.model_validate(tomllib.loads(path.read_text("utf-8-sig")))
    except ValidationError as error:
        first = error.errors()[0]
        key = ".".join(map(str, first["loc"]))
        if first["type"] == "extra_forbidden":
            known = ", ".join(ModelSettings.model_fields)
            raise InvalidSettings(f"{path}: unknown key {key!r}; the keys are {known}.") from None
        reason = first["msg"].removeprefix("Input ")
        got = reprlib.repr(first["input"])
        raise InvalidSettings(f"{path}: {key!r} {reason}, got {got}.") from None
    except (OSError, ValueError) as error:
        raise InvalidSettings(f"Cannot read {path}: {error}.") from None
