"""Find the models under a path."""

import os
import re
from dataclasses import dataclass
from pathlib import Path

from snoek_server.settings import InvalidSettings

_SUFFIXES = ".onnx", ".nn"
_VERSION = re.compile(r"[1-9][0-9]*")


@dataclass(frozen=True, order=True)
class ModelFile:
    name: str
    version: int
    path: Path

    @property
    def folders(self) -> list[Path]:
        """Where its side files may be, nearest first: a version's folder is inside the model's."""
        folder = self.path.absolute().parent
        inner = folder.name == "onnx" or (self.path.stem == "model" and folder.name.isdigit())
        return [folder, folder.parent] if inner else [folder]

    def side_file(self, name: str) -> Path | None:
        """Such as "tokenizer.json" or "1_Pooling/config.json"."""
        return next(filter(Path.is_file, (folder / name for folder in self.folders)), None)


def find_models(path: Path) -> list[ModelFile]:
    """Every version of every model under `path`, sorted by name and then by version."""
    try:
        found = sorted(_search(path))
    except OSError as error:
        raise InvalidSettings(f"Cannot read {path}: {error.strerror}.") from None
    if not found:
        raise InvalidSettings(
            f"No models in {path}. Expected NAME.onnx, VERSION/model.onnx or "
            "NAME/VERSION/model.onnx, where VERSION is a number from 1 up; or the same with .nn."
        )
    seen: dict[tuple[str, int], ModelFile] = {}
    for file in found:
        other = seen.setdefault((file.name, file.version), file)
        if other is not file:
            raise InvalidSettings(
                f"{other.path} and {file.path} would both be version {file.version} of "
                f"{file.name!r}. Rename one."
            )
    return found


def _search(path: Path) -> list[ModelFile]:
    if path.is_file():
        return [ModelFile(path.stem, 1, path)]
    # normpath gives "." its name without following links, whose targets may be named otherwise.
    found = _versions(Path(os.path.normpath(path.absolute())).name, path)
    for entry in path.iterdir():
        if entry.name.startswith("."):
            continue
        if not entry.is_dir():
            if entry.suffix.lower() in _SUFFIXES:
                found.append(ModelFile(entry.stem, 1, entry))
        elif versions := _versions(entry.name, entry):
            found += versions
        elif not entry.name.isdigit():
            found += [ModelFile(entry.name, 1, file) for file in _model_files(entry, "model.*")]
    return found


def _versions(name: str, folder: Path) -> list[ModelFile]:
    return [
        ModelFile(name, int(file.parent.name), file)
        for file in _model_files(folder, "*/model.*")
        if _VERSION.fullmatch(file.parent.name)
    ]


def _model_files(folder: Path, pattern: str) -> list[Path]:
    found = folder.glob(pattern)
    return [file for file in found if file.stem == "model" and file.suffix.lower() in _SUFFIXES]
