"""Real models give ONNX Runtime's answers, with their heavy steps in kernels."""

import numpy as np
import pytest

from tests.engine.graphs import assert_close, oracle, watching, worker_of
from tests.real_models import built, samples


@pytest.mark.parametrize(
    "name", ["policy", "digits", "resnet18", "resnet50", "mobilenetv2", "minilm"]
)
def test_model_is_one_native_call(name):
    path = built(name)
    worker = worker_of(path, threads=2)
    assert len(worker.program.steps) == 1 + (name == "minilm")  # its mask is made first
    for rows in (1, 3):
        inputs = {key: array[:rows] for key, array in samples(name)["batch"].items()}
        with watching() as seen:
            assert_close(worker.execute_and_wait(inputs), oracle(path, inputs), 1e-4)
        assert seen.host == []
        assert {"Product", "Paired"} & {*seen.kernels}


HEAVY = {
    "forest": {"Forest"},
    "minilm-int8": {"MatMulInteger", "DynamicQuantizeLinear", "Encode", "IntegerLayer"},
    "minilm-fused": {"FusedAttention", "Dense", "Softmax", "LayerNormalization"},
    "keras-unet": {"ConvTranspose", "Resize"},
    "minilm-fused-fp16": {"MatMul", "Gelu", "LayerNormalization", "Dense"},
    "sklearn-neighbours": {"Scan", "Distances", "TopK"},
    "piper": {"ConvTranspose", "FusedConv"},
    "resnet18-qoperator": {"QLinearConv", "Encode", "Decode", "IntegerLayer", "MaxPool"},
}


@pytest.mark.parametrize("name", HEAVY)
def test_heavy_operators_do_not_fall_back(name):
    worker = worker_of(built(name))
    with watching() as seen:
        worker.execute_and_wait(samples(name)["single"])
    assert seen.kernels
    assert not HEAVY[name] & set(seen.host)


def test_a_decoder_goes_on_from_its_own_cache():
    path, feed = built("distilgpt2"), samples("distilgpt2")["prompt"]
    worker = worker_of(path)
    for _ in range(4):
        got = worker.execute_and_wait(feed)
        assert_close(got, oracle(path, feed), 1e-4)
        feed = {
            "input_ids": got["logits"].argmax(1, keepdims=True),
            "attention_mask": np.ones((1, got["present"].shape[4] + 1), np.int64),
            "past": got["present"],
        }
