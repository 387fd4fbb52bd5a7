"""Real models against sentence-transformers and transformers. `make oracles` runs these."""

import os
import pickle
from pathlib import Path

import numpy as np
import openai
import pytest
from numpy.testing import assert_allclose

from snoek_client import Client
from tests.media.models import pixel_echo, unit
from tests.real_models import built
from tests.server.harness import Server

FOLDER = os.environ.get("SNOEK_TEST_ORACLES")  # as oracles.py fills it
pytestmark = pytest.mark.skipif(not FOLDER, reason="`make oracles` installs the oracles")


@pytest.fixture(scope="module")
def expected():
    return pickle.loads(Path(FOLDER, "expected.pickle").read_bytes())


@pytest.fixture(scope="module")
def real():
    for folder in Path(FOLDER, "models").iterdir():
        for file in built(folder.name).parent.iterdir():
            if not (folder / file.name).exists():
                (folder / file.name).symlink_to(file)
    with Server(Path(FOLDER, "models")) as server:
        yield server


def test_embeddings_equal_sentence_transformers(real, expected):
    with openai.OpenAI(base_url=f"http://{real.http_address}/v1", api_key="unused") as client:
        asked = {"model": "minilm", "input": expected["texts"]}
        with pytest.raises(openai.BadRequestError, match="the model takes 256"):
            client.embeddings.create(**asked)
        reply = client.embeddings.create(**asked, extra_body={"truncate": True})
    got = np.array([x.embedding for x in reply.data])
    cosines = (unit(got) * unit(expected["embeddings"].astype(float))).sum(1)
    print(f"lowest cosine {cosines.min():.9f}")
    assert cosines.min() > 0.9999
    assert_allclose(got, expected["embeddings"], atol=1e-5)


def test_resnet50_has_the_pipelines_top_five(real, expected):
    for photo, labels in zip(expected["photos"], expected["top five"], strict=True):
        reply = real.http.post("/v2/models/resnet50/infer?classification=5", content=photo)
        assert [x.split(":", 2)[2] for x in reply.json()["outputs"][0]["data"]] == labels


def test_a_text_classifier_equals_its_pipeline(real, expected):
    with Client(real.grpc_address) as client:
        texts = {"text": expected["texts"]}
        got = client.infer("distilbert-sst2", texts, truncate=True, classification=1)["logits"]
    for (best,), theirs in zip(got, expected["sentiments"], strict=True):
        score, _, label = best.decode().split(":")
        assert (label, float(score)) == (theirs["label"], pytest.approx(theirs["score"], abs=1e-3))


def test_every_processor_gives_transformers_pixels(run, expected):
    assert len(expected["pixels"]) > 100
    for files, photo, pixels in expected["pixels"]:
        got = run(pixel_echo(), files, image=photo)["y"][0]
        assert_allclose(got, pixels, atol=1e-6, err_msg=files["preprocessor_config.json"])
