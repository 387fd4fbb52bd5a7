"""`python -m benchmarks.corpus.building DIR NAME...`, with requirements-corpus.txt."""

import sys
from importlib import import_module
from pathlib import Path

from benchmarks import zoo
from benchmarks.corpus import FAMILIES


def recipe(name: str) -> zoo.Recipe:
    for family, names in FAMILIES.items():
        if name in names:
            return getattr(import_module(f"benchmarks.corpus.{family}"), name.replace("-", "_"))
    return zoo.RECIPES[name]


if __name__ == "__main__":
    for name in sys.argv[2:]:
        zoo.build(name, recipe(name), Path(sys.argv[1]))
