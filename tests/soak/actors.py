"""The callers and the operator. Each act checks its own answers, and says how many it asked for."""

import json
import shutil
import socket
import struct
from contextlib import closing, suppress
from dataclasses import dataclass
from functools import partial
from http.client import parse_headers

import numpy as np
import pytest

from snoek_client import DeadlineExceeded, InvalidInput, NotFound, Unauthenticated, Unavailable
from tests.server.scheduled import body
from tests.soak import models
from tests.soak.transports import LOST_SECONDS, Transports, checked

KEYS = "the-first-key-of-the-soak", "the-second-key-of-the-soak"
ADMIN_KEY = "the-admin-key-of-the-soak"


@dataclass
class Generations:
    """Of the weights of `dense`. A request may meet any from the loaded one to the written one."""

    loaded: int = 1
    written: int = 1


def expect(got, wanted):
    assert got.shape == wanted.shape, f"wrong answer: shape {got.shape}, not {wanted.shape}"
    assert (error := np.abs(got - wanted).max()) < 1e-4, f"wrong answer: off by {error}"


class Caller:
    def __init__(self, server, generations, rng):
        self._server, self._generations, self._rng = server, generations, rng
        self._key, self._other_key = rng.permutation(KEYS)
        self.transports = Transports(server, self._key)
        self.acts = [self.infer] * 12 + [
            self.burst,
            self.pipelined,
            self.tickets,
            self.sequence,
            self.sdk_sequence,
            self.bad_request,
            self.bad_body,
            self.wrong_key,
            self.disconnect,
            self.abandon,
            self.reconnect,
            self.look,
        ]

    def infer(self):
        model, inputs, check = self._question()
        check(self._any(self.transports.all)(model, inputs))
        return 1

    def burst(self):
        model = self._any(["dense", "text"])
        _, inputs, checks = zip(*(self._question(model) for _ in range(24)), strict=True)
        for check, outputs in zip(checks, self.transports.sdk.map(model, inputs), strict=True):
            check(outputs)
        return len(checks)

    def pipelined(self):
        questions = [self._question("dense", rows=1) for _ in range(12)]
        with self._socket() as connection, connection.makefile("rb") as replies:
            connection.sendall(b"".join(self._raw(model, x) for model, x, _ in questions))
            for _, _, check in questions:
                assert (status := replies.readline()).startswith(b"HTTP/1.1 200"), status
                size = int(parse_headers(replies)["content-length"])
                found = json.loads(replies.read(size))["outputs"]
                check({x["name"]: np.reshape(x["data"], x["shape"]) for x in found})
        return len(questions)

    def tickets(self):
        questions = [self._question() for _ in range(4)]
        tickets = [self.transports.submit(model, inputs) for model, inputs, _ in questions]
        stranger = {"authorization": f"Bearer {self._other_key}"}
        assert self.transports.http.get(tickets[0], headers=stranger).status_code == 404
        checked(self.transports.http.delete(tickets[-1]))
        for ticket, (_, _, check) in zip(tickets[:-1], questions, strict=False):
            check(self.transports.fetch(ticket))
        with pytest.raises(NotFound):
            self.transports.fetch(self._any(tickets))
        return 2 * len(tickets) + 2

    def sequence(self):
        """Its steps change transport, and a bad one among them must change nothing."""
        state, name, steps = np.zeros((1, models.WIDTH)), self._rng.bytes(8).hex(), 8
        for step in range(steps):
            send = partial(self._any(self.transports.with_parameters), sequence_id=name)
            if step == steps // 2:
                with pytest.raises(InvalidInput):
                    send("recurrent", {"x": self._rows(1)[:, 1:]})
            inputs = {"x": self._rows(1)}
            found = send(
                "recurrent", inputs, sequence_start=not step, sequence_end=step == steps - 1
            )
            expect(found["y"], state := models.recurrent(inputs["x"], state))
        return steps + 1

    def sdk_sequence(self):
        state, steps = np.zeros((2, models.WIDTH)), 8
        with self.transports.sdk.sequence("recurrent") as agent:
            for _ in range(steps):
                x = self._rows(2)
                expect(agent.infer({"x": x})["y"], state := models.recurrent(x, state))
        return steps

    def bad_request(self):
        error, model, inputs = self._any(
            [
                (InvalidInput, "dense", {"x": self._rows(2)[:, 1:]}),
                (InvalidInput, "pipeline", {"z": self._rows(1)}),
                (InvalidInput, "text", {"ids": np.array([[1, models.WORDS]])}),  # fails in a batch
                (NotFound, self._rng.bytes(8).hex(), {"x": self._rows(1)}),
            ]
        )
        with pytest.raises(error):
            self._any(self.transports.all)(model, inputs)
        return 1

    def bad_body(self):
        model, inputs, _ = self._question()
        content = json.dumps(body(inputs))
        content = content[: self._rng.integers(len(content))]
        with pytest.raises(InvalidInput):
            checked(self.transports.http.post(f"/v2/models/{model}/infer", content=content))
        return 1

    def wrong_key(self):
        with (
            closing(Transports(self._server, self._rng.bytes(16).hex())) as stranger,
            pytest.raises(Unauthenticated),
        ):
            self._any(stranger.all)(*self._question()[:2])
        return 1

    def disconnect(self):
        """Within a request or after it, and with a reset or without."""
        request = self._raw(*self._question()[:2])
        with self._socket() as connection:
            lingering = struct.pack("ii", self._rng.integers(2), 0)
            connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, lingering)
            connection.sendall(request[: self._rng.integers(2 * len(request))])
        return 1

    def abandon(self):
        """A call that may time out, and a ticket and a sequence that are left to expire."""
        model, inputs, check = self._question()
        with suppress(DeadlineExceeded, Unavailable):  # or be refused, if it could not be in time
            check(self.transports.sdk.infer(model, inputs, timeout=self._rng.uniform(1e-4, 3e-3)))
        place = {"sequence_id": self._rng.bytes(8).hex(), "sequence_start": True}
        self.transports.submit("recurrent", {"x": self._rows(1)}, **place)
        return 2

    def reconnect(self):
        self.transports.close()
        self.transports = Transports(self._server, self._key)
        return 1

    def look(self):
        paths = ["/metrics", "/v2/health/ready", "/v2/models/stats", "/v2/models/dense/config"]
        checked(self.transports.http.get(self._any(paths)))
        return 1

    def _question(self, model=None, rows=None):
        model = model or self._any(["dense", "dense", "text", "text", "pipeline"])
        rows = rows or self._any([1, 1, 1, 2, 3, 40])
        if model == "text":
            ids = self._rng.integers(models.WORDS, size=(rows, self._rng.integers(1, 13)))
            return model, {"ids": ids}, lambda found: expect(found["y"], models.text(ids))
        x, oldest = self._rows(rows), self._generations.loaded

        def check(found):
            met = int(found["generation"])
            assert oldest <= met <= self._generations.written, f"wrong answer: weights {met}"
            expect(found["y"], models.dense(x if model == "dense" else -x, met))

        return model, {"x": x}, check

    def _rows(self, count):
        return self._rng.standard_normal((count, models.WIDTH), np.float32)

    def _any(self, choices):
        return choices[self._rng.integers(len(choices))]

    def _socket(self):
        host, port = self._server.http_address.rsplit(":", 1)
        return socket.create_connection((host, int(port)), LOST_SECONDS)

    def _raw(self, model, inputs):
        content = json.dumps(body(inputs))
        return (
            f"POST /v2/models/{model}/infer HTTP/1.1\r\nHost: localhost\r\n"
            f"Authorization: Bearer {self._key}\r\nContent-Length: {len(content)}\r\n\r\n{content}"
        ).encode()


class Operator:
    """It changes files and asks for loads, while the server also follows its folder."""

    def __init__(self, server, generations, folder):
        self._generations, self._folder, self._version = generations, folder, 1
        self.transports = Transports(server, ADMIN_KEY)
        self._load = self.transports.sdk.load
        self.acts = [
            self.new_weights,
            self.new_version,
            self.half_copy,
            self.new_settings,
            self.restart_python,
            self.come_and_go,
        ]

    def new_weights(self):
        self._generations.written += 1
        models.write(self._dense, self._graph())
        self._load("dense")
        self._generations.loaded = self._generations.written
        return 1

    def new_version(self):
        old, self._version = self._dense.parent, self._version + 1
        self.new_weights()
        shutil.rmtree(old)
        return 1

    def half_copy(self):
        models.write(self._dense, self._graph()[:5000])
        with pytest.raises(InvalidInput):
            self._load("dense")
        return 1 + self.new_weights()

    def new_settings(self):
        """Sequences go on, since the weights are the same."""
        for name, settings in {"recurrent": models.STATE, "text": ""}.items():
            window = f"window_ms = {self._generations.written % 2}"
            models.write(draft := self._folder / name / ".draft", settings + window)
            draft.rename(draft.with_name("model.toml"))
            self._load(name)
        return 2

    def restart_python(self):
        self._load("pipeline")
        return 1

    def come_and_go(self):
        name, ids = f"guest {self._generations.written}", np.array([[1, 2, 3]])
        models.write(
            path := self._folder / f"{name}.onnx", models.serialized(models.TEXT, models.FIXED)
        )
        self._load(name)
        expect(self.transports.json(name, {"ids": ids})["y"], models.text(ids))
        self.transports.sdk.unload(name)
        path.unlink()
        return 3

    @property
    def _dense(self):
        return self._folder / f"dense/{self._version}/model.onnx"

    def _graph(self):
        return models.serialized(models.DENSE, models.dense_weights(self._generations.written))
