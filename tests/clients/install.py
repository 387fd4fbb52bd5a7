"""Install the clients that cannot share our environment. Needs x86-64 Linux, and micromamba."""

import shutil
import subprocess
import sys

from platformdirs import user_cache_path

FOLDER = user_cache_path("snoek") / "clients"
INSTALLED = FOLDER / "installed"
CONDA = FOLDER / "conda"

KSERVE_PYTHON = FOLDER / "kserve/bin/python"  # its protobuf is older than tritonclient allows
GRPCURL = CONDA / "bin/grpcurl"

# perf_analyzer needs glibc 2.38, so it starts through a loader that brings its own.
_SYSROOT = CONDA / "x86_64-conda-linux-gnu/sysroot/lib64"
PERF_ANALYZER = [
    *(_SYSROOT / "ld-linux-x86-64.so.2", "--library-path", f"{_SYSROOT}:{CONDA / 'lib'}"),
    FOLDER / "perf/perf_analyzer/bin/perf_analyzer",
]


def install():
    if not (micromamba := shutil.which("micromamba")):
        sys.exit("This needs micromamba on the PATH, to install grpcurl and a newer glibc.")
    shutil.rmtree(FOLDER, ignore_errors=True)
    conda = ["grpcurl=1.9.3", "sysroot_linux-64=2.39", "libstdcxx", "openssl=3", "zlib"]
    pip = [KSERVE_PYTHON, "-m", "pip", "install", "--quiet"]
    # Without the platform, an older glibc gets an empty placeholder.
    wheel = ["--no-deps", "--only-binary=:all:", "--platform=manylinux_2_38_x86_64"]
    for command in (
        [micromamba, "create", "--yes", "--quiet", "-p", CONDA, "-c", "conda-forge", *conda],
        [sys.executable, "-m", "venv", FOLDER / "kserve"],
        [*pip, "kserve==0.21.0"],
        [*pip, *wheel, "--target", FOLDER / "perf", "perf-analyzer==2.60.0"],
    ):
        subprocess.run(command, check=True)
    INSTALLED.touch()


if __name__ == "__main__" and not INSTALLED.exists():
    install()
