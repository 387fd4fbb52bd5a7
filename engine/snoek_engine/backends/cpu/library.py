"""The kernels' machine code: compiled on first use, cached on disk, and loaded into this process.

numba's own cache can run stale or foreign code, so this one is a single file, named after
everything that went into it, checked when read and replaced in one step when written.
"""

import ctypes
import hashlib
import logging
import os
import subprocess
import sys
import tempfile
from contextlib import suppress
from functools import cache
from importlib.metadata import version
from pathlib import Path

import llvmlite.binding as llvm
import platformdirs

from snoek_engine.backends.cpu.target import TARGET
from snoek_proto import Unavailable

log = logging.getLogger(__name__)

_HERE = Path(__file__).parent
_DIGEST_BYTES = 32


class Library:
    def __init__(self, code: bytes) -> None:
        module = llvm.parse_assembly("")
        # One mapping for all sections. Apart, they can land on two sides of a weight over 2 GiB,
        # which is further than the code can reach, and LLVM then aborts the process.
        self._engine = llvm.create_mcjit_compiler(module, TARGET.machine(), use_lmm=True)
        self._engine.add_object_file(llvm.ObjectFileRef.from_data(code))
        self._engine.finalize_object()
        # ctypes releases the GIL for the call.
        signature = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_char_p, ctypes.c_void_p)
        self.play = signature(self.address("Play"))

    def address(self, record: str) -> int:
        """Where the kernel that reads this record of `calls` begins."""
        address: int = self._engine.get_function_address(f"snoek_{record}")
        assert address, f"no kernel reads a {record}"
        return address


@cache
def library() -> Library:
    return Library(machine_code())


def machine_code() -> bytes:
    folder = os.environ.get("SNOEK_CACHE_DIR") or platformdirs.user_cache_dir("snoek")
    path = Path(folder) / f"kernels-{TARGET.name}-{_fingerprint()}.bin"
    code = _read(path)
    if code is None:
        log.info("Compiling the CPU kernels for %s; later starts reuse them.", TARGET.name)
        code = compile_kernels()
        try:
            _write(path, code)
        except OSError as error:
            log.warning("Cannot keep the compiled kernels (%s); set SNOEK_CACHE_DIR.", error)
    return code


def compile_kernels(*target: str, simd: str = TARGET.name) -> bytes:
    """The object file for this processor, or for `target`: an LLVM triple and processor name."""
    inherited = {name: text for name, text in os.environ.items() if not name.startswith("NUMBA_")}
    environment = inherited | {
        "NUMBA_OPT": "0",
        "PYTHONPATH": os.pathsep.join(sys.path),
        "SNOEK_SIMD": simd,
    }
    command = [sys.executable, "-P", "-m", f"{__package__}.compiler", *target]
    done = subprocess.run(command, env=environment, capture_output=True, check=False)
    if done.returncode:
        reason = done.stderr.decode(errors="replace")[-2000:]
        raise Unavailable(f"The CPU kernels did not compile:\n{reason}")
    return done.stdout


def _fingerprint() -> str:
    digest = hashlib.sha256(repr((TARGET, version("numba"), version("llvmlite"))).encode())
    names = ["calls.py", "compiler.py", "target.py", "../../operators/sampling.py"]
    for source in [*(_HERE / name for name in names), *sorted(_HERE.glob("kernels/*.py"))]:
        digest.update(source.read_bytes())
    return digest.hexdigest()[:24]


def _read(path: Path) -> bytes | None:
    with suppress(OSError), path.open("rb") as file:
        # This is code to run: only we and root may have written it.
        status, content = os.fstat(file.fileno()), file.read()
        trusted = status.st_uid in (0, os.geteuid()) and not status.st_mode & 0o022
        digest, code = content[:_DIGEST_BYTES], content[_DIGEST_BYTES:]
        if trusted and hashlib.sha256(code).digest() == digest:
            return code
    return None


def _write(path: Path, code: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent) as folder:
        draft = Path(folder) / path.name
        draft.write_bytes(hashlib.sha256(code).digest() + code)
        draft.chmod(0o644)
        draft.replace(path)
