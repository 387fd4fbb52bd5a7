"""A server process, and callers that are cheap enough to share its machine."""

import asyncio
import json
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import cycle
from pathlib import Path
from time import perf_counter

import numpy as np

from snoek_proto import DataType

HEALTH = b"GET /v2/health/ready HTTP/1.1\r\nHost: localhost\r\n\r\n"


@dataclass
class Server:
    port: int
    pid: int
    _idle: list[tuple[asyncio.StreamReader, asyncio.StreamWriter]] = field(default_factory=list)

    async def send(self, message: bytes) -> int:
        """The status of the reply."""
        reader, writer = (
            self._idle.pop()
            if self._idle
            else await asyncio.open_connection("127.0.0.1", self.port)
        )
        try:
            writer.write(message)
            head = await reader.readuntil(b"\r\n\r\n")
            await reader.readexactly(int(re.search(rb"(?i)\ncontent-length: (\d+)", head)[1]))
        except BaseException:
            writer.close()
            raise
        self._idle.append((reader, writer))
        return int(head[9:12])

    async def timed(self, message: bytes) -> float:
        start = perf_counter()
        if (status := await self.send(message)) != 200:
            raise RuntimeError(f"The server answered {status} to {message[:60]!r}.")
        return perf_counter() - start

    async def closed_loop(
        self, messages: Sequence[bytes], callers: int, seconds: float
    ) -> tuple[float, list[float]]:
        """Replies a second, and their latencies, when each caller waits for its last reply."""
        start, turns, latencies = perf_counter(), cycle(messages), []

        async def caller() -> None:
            while perf_counter() < start + seconds:
                latencies.append(await self.timed(next(turns)))

        await asyncio.gather(*(caller() for _ in range(callers)))
        return len(latencies) / (perf_counter() - start), latencies

    def resident_mib(self) -> float:
        return (
            int(re.search(r"VmRSS:\s*(\d+)", Path(f"/proc/{self.pid}/status").read_text())[1])
            / 1024
        )

    def close(self) -> None:
        for _, writer in self._idle:
            writer.close()


@contextmanager
def serving(models: Mapping[str, tuple[Path, str]], threads: int) -> Iterator[Server]:
    """Serve each file under a name, with the text of its settings."""
    with tempfile.TemporaryDirectory() as folder:
        for name, (path, settings) in models.items():
            Path(folder, f"{name}.onnx").symlink_to(path)
            Path(folder, f"{name}.toml").write_text(settings)
        command = [Path(sys.executable).with_name("snoek"), "serve", folder, "--backend=cpu"]
        command += ["--host=127.0.0.1", "--http-port=0", "--grpc-port=0", f"--threads={threads}"]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
            try:
                first = process.stdout.readline()
                if not any(line.startswith("Ready") for line in process.stdout):
                    sys.exit("The server did not start.")
                yield (server := Server(int(first.rpartition(":")[2]), process.pid))
                server.close()
            finally:
                process.kill()


def requests(folder: Path, name: str) -> list[bytes]:
    """A binary request for each row of a model's batch sample, with no padding."""
    batch, messages = dict(np.load(folder / "samples/batch.npz")), []
    for row in range(len(next(iter(batch.values())))):
        arrays = {key: array[row : row + 1] for key, array in batch.items()}
        if "attention_mask" in arrays:
            arrays = {key: x[:, : arrays["attention_mask"].sum()] for key, x in arrays.items()}
        inputs = [
            {"name": key, "datatype": DataType.of(x.dtype), "shape": x.shape}
            | {"parameters": {"binary_data_size": x.nbytes}}
            for key, x in arrays.items()
        ]
        text = json.dumps({"inputs": inputs, "parameters": {"binary_data_output": True}}).encode()
        body = text + b"".join(x.tobytes() for x in arrays.values())
        head = (
            f"POST /v2/models/{name}/infer HTTP/1.1\r\nHost: localhost\r\n"
            f"Inference-Header-Content-Length: {len(text)}\r\nContent-Length: {len(body)}\r\n\r\n"
        )
        messages.append(head.encode() + body)
    return messages
