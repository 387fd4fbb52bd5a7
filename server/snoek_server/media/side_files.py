"""The JSON files that Hugging Face's libraries save beside a model."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from pydantic import TypeAdapter, ValidationError

from snoek_proto import InvalidModel

T = TypeVar("T")

Find = Callable[[str], Path | None]  # a side file, by its relative name


def read(find: Find, name: str, form: type[T]) -> T | None:
    """None if there is no such file."""
    if (path := find(name)) is None:
        return None
    try:
        content = json.loads(path.read_bytes())  # in any Unicode encoding
    except (OSError, ValueError, RecursionError) as error:
        reason = error.strerror if isinstance(error, OSError) else error
        raise InvalidModel(f"{name} cannot be read: {reason}.") from None
    return validated(content, form, name)


def validated(content: Any, form: type[T], source: str) -> T:
    try:
        return TypeAdapter(form).validate_python(content)
    except ValidationError as error:
        first = error.errors()[0]
        place = f"{first['loc'][0]!r} in {source}" if first["loc"] else source
        if first["type"] == "extra_forbidden":
            raise InvalidModel(f"Snoek does not support the setting {place}.") from None
        reason = first["msg"].removeprefix("Input ")
        raise InvalidModel(f"Snoek cannot follow {place}: it {reason}.") from None
