"""Requests over HTTP, encoded once: sent one at a time from here, or in a closed loop by wrk."""

import json
import re
import socket
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path
from time import perf_counter
from typing import NamedTuple

import numpy as np

from snoek_proto import DataType

Feed = dict[str, np.ndarray]

_LENGTH = "Inference-Header-Content-Length"


class Result(NamedTuple):
    rate: float  # of replies, a second
    p50_ms: float
    p99_ms: float


def message(feed: Feed, form: str) -> bytes:
    """`form` is "JSON", "binary", "plain JSON", or "lists" for the peers without the protocol."""
    path, raw, extra = "/v2/models/model/infer", b"", ""
    if form in ("lists", "plain JSON"):
        document = {name: x.tolist() for name, x in feed.items()}
        path, document = ("/predict", document) if form == "lists" else (path, {"inputs": document})
    else:
        document = {"inputs": [_tensor(name, x, form) for name, x in feed.items()]}
    if form == "binary":
        document["parameters"] = {"binary_data_output": True}
        raw = b"".join(x.tobytes() for x in feed.values())
        extra = f"{_LENGTH}: {len(json.dumps(document))}\r\n"
    return framed(path, json.dumps(document).encode() + raw, extra)


def framed(path: str, body: bytes, extra: str = "") -> bytes:
    fields = f"Host: localhost\r\nContent-Type: application/json\r\nContent-Length: {len(body)}\r\n"
    return f"POST {path} HTTP/1.1\r\n{fields}{extra}\r\n".encode() + body


def _tensor(name: str, x: np.ndarray, form: str) -> dict[str, object]:
    header = {"name": name, "shape": x.shape, "datatype": DataType.of(x.dtype)}
    if form == "binary":
        return header | {"parameters": {"binary_data_size": x.nbytes}}
    return header | {"data": x.ravel().tolist()}


class Connection:
    def __init__(self, port: int) -> None:
        self.socket = socket.create_connection(("127.0.0.1", port))
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._buffer = np.empty(2**28, np.uint8).data
        self._head, self._end = b"", 0

    def timed(self, request: bytes) -> float:
        """The seconds from the first byte sent to the last one received."""
        start = perf_counter()
        self.socket.sendall(request)
        size = self._receive(0)
        while (split := (first := bytes(self._buffer[: min(size, 1024)])).find(b"\r\n\r\n")) < 0:
            size = self._receive(size)
        self._head = first[: split + 4]
        self._end = len(self._head) + int(re.search(rb"(?i)\ncontent-length: (\d+)", first)[1])
        while size < self._end:
            size = self._receive(size)
        seconds = perf_counter() - start
        if self._head[9:12] != b"200":
            raise ConnectionError(first.decode(errors="replace"))
        return seconds

    def ask(self, request: bytes) -> np.ndarray:
        """The first output, flat. It must be float32."""
        self.timed(request)
        body = bytes(self._buffer[len(self._head) : self._end])
        if length := re.search(rb"(?i)%b: (\d+)" % _LENGTH.encode(), self._head):
            (first, *_), split = json.loads(body[: int(length[1])])["outputs"], int(length[1])
            return np.frombuffer(body, np.float32, np.prod(first["shape"], dtype=int), split)
        document = json.loads(body)
        outputs = document.get("outputs", document)
        if isinstance(outputs, list):
            return np.ravel(outputs[0]["data"])
        return np.ravel(next(iter(outputs.values())))

    def _receive(self, size: int) -> int:
        if not (count := self.socket.recv_into(self._buffer[size:])):
            raise ConnectionError("The server closed the connection.")
        return size + count


def closed_loop(port: int, messages: Sequence[bytes], connections: int, seconds: int) -> Result:
    with tempfile.TemporaryDirectory() as folder:
        files = [Path(folder, str(number)) for number in range(len(messages))]
        for file, content in zip(files, messages, strict=True):
            file.write_bytes(content)
        command = ["wrk", "-t1", f"-c{connections}", f"-d{seconds}s", "--timeout=30s"]
        command += ["-s", Path(__file__).with_name("replay.lua"), f"http://127.0.0.1:{port}", "--"]
        last = subprocess.check_output([*command, *files], text=True).splitlines()[-1]
    replies, failures, microseconds, p50, p99 = map(float, last.split())
    if failures:
        raise ConnectionError(f"{failures:.0f} of {replies:.0f} requests failed.")
    return Result(replies / microseconds * 1e6, p50 / 1000, p99 / 1000)
