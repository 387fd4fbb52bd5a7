"""Each server as a process on one core, serving one file under the name "model"."""

import os
import signal
import socket
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from benchmarks.__main__ import PACKAGES, install, run

PEERS = Path(__file__).with_name("peers")
SDK_WAYS = "SDK tasks", "SDK threads", "SDK map"
SERVER_CORE, LOAD_CORE = [*sorted(os.sched_getaffinity(0)), None][:2]


class Setup(NamedTuple):
    server: str
    max_batch: int | None  # None is Snoek's default
    formats: tuple[str, ...]
    options: tuple[str, ...] = ()  # Snoek's

    def __str__(self) -> str:
        batching = {None: "defaults", 1: "no batching"}
        how = " ".join(self.options) or batching.get(self.max_batch, f"batches of {self.max_batch}")
        return f"{self.server}, {how}"


# No peer has one setting that is best for both a lone caller and a crowd, so each gets both.
SETUPS = [
    Setup("Snoek", None, ("JSON", "binary", "plain JSON", "gRPC", "gRPC stream", *SDK_WAYS)),
    *(Setup("Mosec", size, ("lists",)) for size in (1, 64)),
    *(Setup("Triton", size, ("JSON", "gRPC", "gRPC stream")) for size in (1, 64)),
    Setup("FastAPI", 1, ("lists",)),
]


class Running(NamedTuple):
    process: subprocess.Popen[bytes]
    http_port: int
    grpc_port: int
    log: Path


def python_of(peer: str) -> Path:
    """Installs the peer, unless that has been done."""
    folder, pins = PACKAGES / "serving" / peer.lower(), PEERS / f"{peer.lower()}.txt"
    python, installed = folder / "bin/python", folder / pins.name
    if not installed.exists() or installed.read_text() != pins.read_text():
        run(sys.executable, "-m", "venv", "--clear", folder)
        install(python, f"serving/peers/{pins.name}")
        installed.write_text(pins.read_text())
    return python


@contextmanager
def running(setup: Setup, model: Path, more: Mapping[str, str] | None = None) -> Iterator[Running]:
    """It may not be ready yet. `more` holds variables for its environment."""
    with socket.create_server(("127.0.0.1", 0)) as a, socket.create_server(("127.0.0.1", 0)) as b:
        ports = a.getsockname()[1], b.getsockname()[1]
    with tempfile.TemporaryDirectory() as scratch, (log := Path(scratch, "log")).open("wb") as file:
        variables = {
            key: x
            for key, x in os.environ.items()
            if not key.startswith("SNOEK_") or key == "SNOEK_CACHE_DIR"
        }
        if setup.server == "Snoek":
            (link := Path(scratch, "model.onnx")).symlink_to(model)
            if "text" in setup.formats:
                link.with_name("tokenizer.json").symlink_to(model.with_name("tokenizer.json"))
            command = [Path(sys.executable).with_name("snoek"), "serve", link, *setup.options]
            command += [f"--http-port={ports[0]}", f"--grpc-port={ports[1]}"]
        else:
            script = f"run_{setup.server.lower()}{'_text' * ('text' in setup.formats)}.py"
            command = [python_of(setup.server), PEERS / script]
            names = "MODEL", "SCRATCH", "HTTP_PORT", "GRPC_PORT", "MAX_BATCH"
            values = model, scratch, *ports, setup.max_batch
            variables |= {f"PEER_{name}": str(x) for name, x in zip(names, values, strict=True)}
        process = subprocess.Popen(
            ["taskset", "--cpu-list", str(SERVER_CORE), *command],
            env=variables | {"ORT_DISABLE_TELEMETRY": "1", **(more or {})},
            cwd=scratch,
            stdout=file,
            stderr=file,
            start_new_session=True,
        )
        try:
            yield Running(process, *ports, log)
        finally:
            process.send_signal(signal.SIGINT)  # so that it frees any shared memory
            with suppress(subprocess.TimeoutExpired):
                process.wait(5)
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
