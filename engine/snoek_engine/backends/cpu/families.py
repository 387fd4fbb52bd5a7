"""Which families of kernels some code can call, and which sources a family is made of.

Both follow from imports, so neither is a list to keep up to date.
"""

import ast
from collections.abc import Iterable
from functools import cache
from pathlib import Path

from snoek_proto import Unavailable

_ROOT = Path(__file__).parents[3]
_CALLS = f"{__package__}.calls."

FAMILIES = sorted(path.stem for path in Path(__file__).with_name("calls").glob("[!_]*.py"))


def _stamps() -> dict[Path, int]:
    return {path: path.stat().st_mtime_ns for path in Path(__file__).parent.rglob("*.py")}


_IMPORTED = _stamps()


def check_sources(families: Iterable[str]) -> None:
    """Kernels of a later version would misread the records that this process writes."""
    changed = {path for path, _ in _stamps().items() ^ _IMPORTED.items()}
    if changed and any(changed.intersection(sources_of(family)) for family in families):
        raise Unavailable("Snoek's own files have changed since this process began; restart it.")


def family_of(record: type) -> str:
    return record.__module__.removeprefix(_CALLS)


def families_called_by(modules: Iterable[str]) -> set[str]:
    return {name.removeprefix(_CALLS) for name in _reach(modules) if name.startswith(_CALLS)}


def sources_of(family: str) -> list[Path]:
    roots = f"{__package__}.kernels.{family}", f"{__package__}.compiler"
    return [path for name in sorted(_reach(roots)) if (path := _source(name))]


def _reach(modules: Iterable[str]) -> set[str]:
    """These modules and what they import, followed as far as this backend goes."""
    found, waiting = set[str](), list(modules)
    while waiting:
        if (name := waiting.pop()) not in found:
            found.add(name)
            waiting += _imports(name) if name.startswith(f"{__package__}.") else []
    return found


@cache
def _imports(module: str) -> list[str]:
    path = _source(module)
    assert path is not None
    return [
        inner if _source(inner := f"{line.module}.{alias.name}") else line.module
        for line in ast.parse(path.read_bytes()).body
        if isinstance(line, ast.ImportFrom) and line.module
        if line.module.startswith("snoek_engine.")
        for alias in line.names
    ]


@cache
def _source(module: str) -> Path | None:
    path = _ROOT.joinpath(*module.split("."))
    exact = path.name.islower()  # or a class would be found as its module, where case is ignored
    files = path.with_suffix(".py"), path / "__init__.py"
    return next((file for file in files if exact and file.is_file()), None)
