"""Build the real models that the tests compare with ONNX Runtime: the benchmark's, and more."""

import argparse
import os
import sys
from pathlib import Path

import benchmarks
from benchmarks.__main__ import HERE, PACKAGES, install, run
from benchmarks.corpus import NAMES


def main() -> None:
    known = (*benchmarks.NAMES, *NAMES)
    parser = argparse.ArgumentParser(prog="python -m benchmarks.corpus", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"default: {' '.join(known)}")
    parser.add_argument("--models", type=Path, default=HERE / "models", metavar="DIR")
    options = parser.parse_args()
    if unknown := [name for name in options.names if name not in known]:
        parser.error(f"unknown model {', '.join(unknown)}; choose from {', '.join(known)}")
    models = options.models.resolve()
    if missing := [name for name in options.names or known if not (models / name).exists()]:
        os.environ.update(HF_HUB_DISABLE_TELEMETRY="1", ORT_DISABLE_TELEMETRY="1")
        python = PACKAGES / "models" / "bin" / "python"
        run(sys.executable, "-m", "venv", python.parents[1])
        install(python, "requirements-corpus.txt")
        for name in missing:  # a process each, which keeps the frameworks and their memory apart
            run(python, "-m", "benchmarks.corpus.building", models, name)
    print(f"The models are in {models}.")


if __name__ == "__main__":
    main()
