"""What an optional `model.toml`, or Triton's `config.pbtxt`, says about one model."""

import os
import reprlib
import tomllib
from collections.abc import Iterator
from difflib import get_close_matches
from pathlib import Path
from typing import Annotated, Any, Literal, get_args

from pydantic import BaseModel, ConfigDict, Field, PositiveInt, ValidationError

from snoek_server.files.discovery import ModelFile
from snoek_server.files.saved_files import as_saved, read_text
from snoek_server.media.settings import ImageSettings, TextSettings
from snoek_server.settings import InvalidSettings
from snoek_server.triton import config as triton

Duration = Annotated[float, Field(ge=0, allow_inf_nan=False)]
Classes = list[str] | str  # the names, or a file with one on each line


class ModelSettings(BaseModel):
    model_config = ConfigDict(strict=True, frozen=True, extra="forbid")

    versions: Literal["all"] | PositiveInt | Annotated[list[PositiveInt], Field(min_length=1)] = (
        Field("all", description='"all", how many of the highest, or a list of versions')
    )
    backend: Literal["auto", "cpu", "cuda", "reference"] | None = None  # by default, the server's
    precision: Literal["exact", "fast"] | None = None
    workers: Annotated[int, Field(gt=0, le=1024)] | None = None
    batching: bool = True
    max_batch_size: PositiveInt | None = None  # rows; by default, measured cost decides
    window_ms: Duration = 0
    priority: PositiveInt = 5
    timeout_ms: Duration = 0
    max_queue_size: PositiveInt = 16_384  # a place for each of a crowd of connections
    max_queue_bytes: PositiveInt = 256 * 2**20
    max_queue_seconds: Duration = 30
    max_run_seconds: Annotated[Duration, Field(gt=0, le=86_400)] = 60  # of a Python model
    state: dict[str, str] = {}  # from each input of a sequence's state to the output that feeds it
    labels: dict[str, Classes] | Classes = Field(
        {}, description="a list of names, a file's name, or a table of either by output"
    )
    text: TextSettings | None = None
    image: ImageSettings | None = None

    @property
    def label_files(self) -> list[str]:
        given = self.labels.values() if isinstance(self.labels, dict) else [self.labels]
        return [name for name in given if isinstance(name, str)]


def settings_files(file: ModelFile) -> list[Path]:
    """The first of these that exists is read."""
    own = as_saved(file.path.parent, f"{file.path.stem}.toml")
    return [own, *(as_saved(folder, "model.toml") for folder in file.folders)]


def read_model_settings(file: ModelFile) -> ModelSettings:
    """Where there are both, the keys of the TOML file replace those of config.pbtxt."""
    values: dict[str, Any] = {}
    if config := file.side_file(triton.FILE_NAME):
        values = triton.settings_of(triton.read(config))
        _checked(values, config)
    if (path := next(filter(os.path.isfile, settings_files(file)), None)) is None:
        return ModelSettings.model_validate(values)
    try:
        own = _in_lower_case(tomllib.loads(read_text(path)), ModelSettings)
    except ValueError as error:
        raise InvalidSettings(f"Cannot read {path}: {error}.") from None
    return _checked(values | own, path)


def _in_lower_case(values: dict[str, Any], table: type[BaseModel]) -> dict[str, Any]:
    """Our own keys and choices. The names of tensors, files and classes keep their case."""
    lowered = {}
    for given, value in values.items():
        if (key := given.lower()) in lowered:
            raise ValueError(f"it gives {key!r} twice")
        annotation = table.model_fields[key].annotation if key in table.model_fields else None
        if isinstance(value, dict) and (inner := next(_tables(annotation), None)):
            value = _in_lower_case(value, inner)
        elif isinstance(value, str) and value.lower() in _choices(annotation):
            value = value.lower()
        lowered[key] = value
    return lowered


def _choices(annotation: Any) -> list[Any]:
    return [choice for member in get_args(annotation) for choice in get_args(member)]


def _checked(values: dict[str, Any], path: Path) -> ModelSettings:
    try:
        return ModelSettings.model_validate(values)
    except ValidationError as error:
        problems = error.errors()
    place = [str(part) for part in problems[0]["loc"]]
    if unknown := [x for x in problems if x["type"] == "extra_forbidden"]:
        raise InvalidSettings(f"{path}: {_unknown([str(part) for part in unknown[0]['loc']])}")
    if needed := ModelSettings.model_fields[place[0]].description:
        got = reprlib.repr(values[place[0]])
        raise InvalidSettings(f"{path}: {place[0]!r} should be {needed}, got {got}.")
    reason, got = problems[0]["msg"].removeprefix("Input "), reprlib.repr(problems[0]["input"])
    raise InvalidSettings(f"{path}: {'.'.join(place[:2])!r} {reason}, got {got}.")


def _unknown(place: list[str]) -> str:
    table: type[BaseModel] = ModelSettings
    names = []
    for part in place[:-1]:  # which also names the members of unions
        if part in table.model_fields:
            table = next(_tables(table.model_fields[part].annotation))
            names.append(part)
    key, known = place[-1], list(table.model_fields)
    said = f"unknown key {'.'.join([*names, key])!r}"
    if names and key in ModelSettings.model_fields:
        return f"{said}. Move it above the first [table]."
    if close := get_close_matches(key, known, 1):
        return f"{said}. Did you mean {close[0]!r}?"
    return f"{said}; the keys are {', '.join(known)}."


def _tables(annotation: Any) -> Iterator[type[BaseModel]]:
    return (x for x in get_args(annotation) if isinstance(x, type) and issubclass(x, BaseModel))
