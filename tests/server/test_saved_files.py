"""A repository as people and their tools save it gives the clean one's answers."""

import re
import unicodedata
from urllib.parse import quote

import numpy as np
import pytest

from snoek_client import Client
from tests.server.harness import Server
from tests.server.live import Live, write_heavy
from tests.server.models import ECHO, write_model
from tests.server.scheduled import data, floats, post, refusal

LABELS = "chat\nsnoek é\n"
SETTINGS = {
    "model.toml": 'backend = "reference"\n[labels]\ny = "les étiquettes.txt"\n',
    "config.pbtxt": """platform: "onnxruntime_onnx"  # it's a "comment
max_batch_size: 4
instance_group [ { kind: KIND_CPU } ]
model_transaction_policy { decoupled: false }
output [ { name: "y" data_type: TYPE_FP32 dims: [ 2 ] label_filename: "les étiquettes.txt" } ]
""",
}
STRAYS = [
    ".DS_Store",
    "Thumbs.db",
    "desktop.ini",
    "model.toml.bak",
    "config.pbtxt~",
    "._model.onnx",
]
STRAYS += [
    "1/model - Copy.onnx",
    "1/model.onnx.part",
    "1 - Copy/model.onnx",
    "__MACOSX/1/._model.onnx",
]


def apart(name):
    return unicodedata.normalize("NFD", name)


def in_other_case(text):
    """All but the names of tensors and files."""
    if text is LABELS:
        return text.encode()
    return re.sub(
        r'"[yl][^"]*"|\by\b|(\w+)', lambda x: x[0].swapcase() if x[1] else x[0], text
    ).encode()


# How a file's name and its text are saved
HABITS = {
    "clean": (str, str.encode),
    "windows": (str, lambda text: text.replace("\n", "\r\n").encode("utf-8-sig")),
    "powershell": (str, lambda text: text.replace("\n", "\r\n").encode("utf-16")),
    "big-endian": (str, lambda text: f"\ufeff{text}".encode("utf-16-be")),
    "padded": (str, lambda text: (text.replace("\n", " \t\n") + "\n \n").encode()),
    "shouted": (str.upper, str.encode),
    "other case": (str.title, in_other_case),
    "modèle à macOS": (apart, str.encode),
}
NAMES = [f"{habit} {kind}" for habit in HABITS for kind in SETTINGS]


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    folder = tmp_path_factory.mktemp("saved") / "mes modèles"
    for habit, (named, saved) in HABITS.items():
        for kind, settings in SETTINGS.items():
            home = folder / apart(f"{habit} {kind}")
            write_model(home / "1" / named("model.onnx"), ECHO)
            (home / named(kind)).write_bytes(saved(settings))
            (home / named("les étiquettes.txt")).write_bytes(saved(LABELS))
            for stray in (home / name for name in STRAYS):
                stray.parent.mkdir(parents=True, exist_ok=True)
                stray.write_bytes(b"\0stray")
    for name, text in {"twice": b"priority = 1\nPriority = 2", "latin": b"# caf\xe9\n"}.items():
        write_model(folder / f"{name}.onnx").with_suffix(".toml").write_bytes(text)
    with Server(folder) as server, Client(server.grpc_address) as server.sdk:
        yield server


@pytest.mark.parametrize("name", NAMES)
def test_it_answers_as_the_clean_one_does(served, name):
    inputs, wanted = {"x": floats([1, 2])}, ["2.000000:1:snoek é", "1.000000:0:chat"]
    assert data(post(served, quote(name), "infer", inputs, classification=2)) == {"y": wanted}
    found = served.sdk.infer(name, inputs, classification=2)["y"]
    assert [x.decode() for x in np.ravel(found)] == wanted
    backend = served.http.get(f"/v2/models/{quote(name)}/config").json()["backend"]
    assert backend == ("reference" if name.endswith("toml") else "cpu")


def test_strays_are_no_models_and_what_is_ambiguous_is_named(served):
    rows = [(x.name, x.version) for x in served.sdk.models()]
    assert rows == [(name, "1") for name in sorted([*NAMES, "twice", "latin"])]
    assert "'priority' twice" in refusal(served.http.get("/v2/models/twice"), 404)
    assert "Save it as UTF-8" in refusal(served.http.get("/v2/models/latin"), 404)


def test_a_snapshot_in_the_hubs_cache_is_served_under_its_name(tmp_path):
    cache = tmp_path / "models--owner--net"
    write_heavy(cache / "blobs/model.onnx", 7, 4096, "model.onnx_data")
    (snapshot := cache / "snapshots/0a1b2c/onnx").mkdir(parents=True)
    (snapshot.parent / "config.json").write_text("{}")
    for blob, name in enumerate(["model.onnx", "model.onnx_data"]):
        (cache / "blobs" / name).rename(cache / f"blobs/{blob}")
        (snapshot / name).symlink_to(f"../../../blobs/{blob}")
    with Server(snapshot.parent) as server:
        assert Live.added(server, "net") == 7
