"""The examples in the README and docs/, run as they are written against one real server."""

import dataclasses
import json
import re
import shutil
import signal

import pytest

from snoek_client import Client
from snoek_server.settings import Settings
from tests.media import models as media
from tests.server.harness import ROOT, Server, shell
from tests.server.models import GRAPHS, write_model

# test_python_models.py serves the first one's example. The others need a GPU, and scikit-learn.
NOT_RUN_HERE = {"python-models.md", "gpu.md", "scikit-learn.md"}
BLOCK = re.compile(r"^```(\w*)\n(.*?)^```", re.S | re.M)
CURL = re.compile(r"^curl (?:[^'\\\n]|'[^']*'|\\\n)*", re.M)


def examples(page):
    """Each as (language, text), in order."""
    for language, text in BLOCK.findall(page.read_text()):
        if language == "sh":
            yield from (("curl", line) for line in CURL.findall(text) if "localhost:8000" in line)
        elif language == "python" or (language == "json" and '"model_name"' in text):
            yield language, text


PAGES = [
    page
    for page in [ROOT / "README.md", ROOT / "examples/README.md", *sorted(ROOT.glob("docs/*.md"))]
    if page.name not in NOT_RUN_HERE and any(examples(page))
]


@pytest.fixture(scope="module")
def manual_server(tmp_path_factory):
    """The example models, and small stand-ins for the others that the pages name."""
    root = tmp_path_factory.mktemp("manual")
    for folder in ("models", "agents"):
        shutil.copytree(ROOT / "examples" / folder, root, dirs_exist_ok=True)
    write_model(root / "pair.onnx", GRAPHS["pair/1"])
    text, labels = {"tokenizer.json": media.tokenizer()}, {"config.json": media.CLASSES}
    media.write(root / "all-MiniLM-L6-v2", media.ENCODER, text)
    media.write(root / "sentiment", media.CLASSIFIER, text | labels)
    media.write(root / "reranker", media.CLASSIFIER, text)
    media.write(root / "resnet50", media.COLOURS, {"preprocessor_config.json": media.VIT} | labels)
    with Server(root) as server:
        yield server
        assert server.stop(signal.SIGINT) == 0
        assert server.errors == ""


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_a_page_runs_from_top_to_bottom(page, manual_server, tmp_path, monkeypatch):
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    (tmp_path / "cat.jpg").write_bytes(media.flat("red", "JPEG"))
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("no_proxy", "*")
    names, reply = {}, {}
    for language, text in examples(page):
        text = text.replace("localhost:8000", manual_server.http_address)
        text = text.replace("localhost:8001", manual_server.grpc_address)
        if language == "python":
            exec(text, names)
        elif language == "curl":
            text = text.replace("/tickets/ID", f"/tickets/{reply.get('ticket')}")
            reply = json.loads(shell(text.replace("curl", "curl -sS", 1)))
            assert "error" not in reply, text
        else:
            assert json.loads(text) == reply
    for value in names.values():
        if isinstance(value, Client):
            value.close()


def test_the_first_example_reads_a_seven(manual_server):
    request = (ROOT / "examples/seven.json").read_bytes()
    reply = manual_server.http.post("/v2/models/digits/infer", content=request)
    digit, probabilities = reply.json()["outputs"]
    assert digit["data"] == [7]
    assert probabilities["data"][7] > 0.9


def test_the_server_page_has_each_option_with_its_variable_and_default():
    page = (ROOT / "docs/server.md").read_text()
    row = r"^\| `(--[\w-]+)`.*?\| `(\w+)` \| (.*?) \|"
    rows = {option: cells for option, *cells in re.findall(row, page, re.M)}
    fields = {f"--{x.name.replace('_', '-')}": x for x in dataclasses.fields(Settings)[1:]}
    assert rows.keys() == fields.keys(), "docs/server.md needs one row for each option"
    for option, field in fields.items():
        variable, default = rows[option]
        assert variable == f"SNOEK_{field.name.upper()}"
        if isinstance(field.default, bool):
            assert default == ("On" if field.default else "Off"), option
        elif field.default is not None:
            assert re.search(r"[\w.]+", default)[0] == str(field.default), option
