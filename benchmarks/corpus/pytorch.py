"""Pretrained models from Hugging Face, through both of PyTorch's exporters."""

import re
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
import torch
import transformers
from huggingface_hub import hf_hub_download
from numpy.typing import NDArray
from safetensors.torch import load_file
from scipy.signal import resample_poly
from torch import nn

from benchmarks import zoo
from benchmarks.samples import Feed, Samples, photos, split
from benchmarks.texts import TEXTS

RATE = 16_000
BATCH, TOKENS = {0: "batch"}, {0: "batch", 1: "sequence"}


class Picked(nn.Module):
    """A Hugging Face model that returns only some of its outputs."""

    def __init__(self, net: nn.Module, *names: str) -> None:
        super().__init__()
        self.net, self.names = net, names

    def forward(self, x: torch.Tensor, mask: torch.Tensor | None = None) -> list[torch.Tensor]:
        outputs = self.net(x, mask)
        return [outputs[name] for name in self.names]


class Decoder(nn.Module):
    """One step of a language model. The cache is [layers, keys and values, batch, heads, ...]."""

    def __init__(self, net: nn.Module) -> None:
        super().__init__()
        self.net = net

    def forward(
        self, ids: torch.Tensor, mask: torch.Tensor, past: torch.Tensor
    ) -> tuple[torch.Tensor, torch.Tensor]:
        cache = transformers.DynamicCache()
        for layer, (keys, values) in enumerate(past):
            cache.update(keys, values, layer)
        logits = self.net(ids, attention_mask=mask, past_key_values=cache).logits[:, -1]
        return logits, torch.stack([torch.stack([x.keys, x.values]) for x in cache.layers])


def speech(path: Path) -> list[NDArray[Any]]:
    """Two sentences, spoken by Piper."""
    voice = path.with_name("voice.onnx")
    feed = zoo.piper(voice)["batch"]
    audio = onnxruntime.InferenceSession(voice).run(None, feed)[0]
    voice.unlink()
    return [resample_poly(row.ravel(), RATE, 22_050) for row in audio[:2]]


def detr(path: Path) -> Samples:
    """A detector. Its backbone is renamed from timm's layout, which would need torchvision."""
    repo = "facebook/detr-resnet-50"
    backbone = transformers.ResNetConfig(out_features=["stage4"])
    config = transformers.DetrConfig(backbone_config=backbone, num_labels=91)
    renamed = {}
    for key, weight in load_file(hf_hub_download(repo, "model.safetensors")).items():
        for old, new in {
            r"model\.conv1": "model.embedder.embedder.convolution",
            r"model\.bn1": "model.embedder.embedder.normalization",
            r"layer(\d)\.(\d)": lambda m: f"encoder.stages.{int(m[1]) - 1}.layers.{m[2]}",
            r"conv(\d)": lambda m: f"layer.{int(m[1]) - 1}.convolution",
            r"bn(\d)": lambda m: f"layer.{int(m[1]) - 1}.normalization",
            r"downsample\.0": "shortcut.convolution",
            r"downsample\.1": "shortcut.normalization",
        }.items():
            key = re.sub(old, new, key)
        renamed[key] = weight
    net, report = transformers.DetrForObjectDetection.from_pretrained(
        None, config=config, state_dict=renamed, output_loading_info=True
    )
    assert not report["missing_keys"], report
    samples = split("pixel_values", photos()["batch"]["pixel_values"][:2])
    inputs, outputs = {"pixel_values": BATCH}, {"logits": BATCH, "pred_boxes": BATCH}
    zoo.write(Picked(net, *outputs), samples["batch"], inputs, outputs, path, dynamo=False)
    return samples


def whisper_encoder(path: Path) -> Samples:
    repo = "openai/whisper-tiny"
    extract = transformers.WhisperFeatureExtractor.from_pretrained(repo)
    features = extract(speech(path), sampling_rate=RATE, return_tensors="np").input_features
    net = transformers.WhisperModel.from_pretrained(repo).encoder
    samples, outputs = split("features", features), {"last_hidden_state": BATCH}
    inputs = {"features": BATCH}
    zoo.write(Picked(net, *outputs), samples["batch"], inputs, outputs, path, dynamo=True)
    return samples


def wav2vec2(path: Path) -> Samples:
    repo = "facebook/wav2vec2-base-960h"
    extract = transformers.Wav2Vec2FeatureExtractor.from_pretrained(repo)
    audio = extract(speech(path), sampling_rate=RATE, return_tensors="np").input_values
    net = Picked(transformers.Wav2Vec2ForCTC.from_pretrained(repo), "logits")
    inputs, outputs = {"audio": {0: "batch", 1: "samples"}}, {"logits": {0: "batch", 1: "frames"}}
    zoo.write(net, {"audio": audio}, inputs, outputs, path, dynamo=False)
    return {"single": {"audio": audio[:1, : 2 * RATE]}, "batch": {"audio": audio}}


def t5_encoder(path: Path) -> Samples:
    repo = "google-t5/t5-small"
    tokenizer = transformers.AutoTokenizer.from_pretrained(repo)
    single, batch = (
        dict(tokenizer(texts, padding=True, return_tensors="np"))
        for texts in (TEXTS[:1], TEXTS[:8])
    )
    outputs = {"last_hidden_state": TOKENS}
    net = Picked(transformers.T5EncoderModel.from_pretrained(repo), *outputs)
    zoo.write(net, batch, dict.fromkeys(batch, TOKENS), outputs, path, dynamo=False)
    return {"single": single, "batch": batch}


def decoder(repo: str, path: Path, *, dynamo: bool) -> Samples:
    """`prompt` starts from an empty cache, and the other samples go on from a real one."""
    net = transformers.AutoModelForCausalLM.from_pretrained(repo, dtype=torch.float32).eval()
    tokenizer = transformers.AutoTokenizer.from_pretrained(repo)
    ids = np.array([row[:16] for row in tokenizer([TEXTS[2], TEXTS[7]]).input_ids])
    with torch.no_grad():
        layers = net(torch.from_numpy(ids)).past_key_values.layers
    cache = np.array([[layer.keys.numpy(), layer.values.numpy()] for layer in layers])

    def step(rows: int, start: int, end: int) -> Feed:
        return {
            "input_ids": ids[:rows, start:end].copy(),
            "attention_mask": np.ones((rows, end), np.int64),
            "past": cache[:, :, :rows, :, :start].copy(),
        }

    inputs = {
        "input_ids": TOKENS,
        "attention_mask": {0: "batch", 1: "total"},
        "past": {2: "batch", 4: "cached"},
    }
    outputs = {"logits": BATCH, "present": {2: "batch", 4: "total"}}
    zoo.write(Decoder(net), step(2, 11, 16), inputs, outputs, path, dynamo=dynamo)
    return {"single": step(1, 15, 16), "batch": step(2, 12, 15), "prompt": step(1, 0, 12)}


def distilgpt2(path: Path) -> Samples:
    return decoder("distilbert/distilgpt2", path, dynamo=False)


def smollm2(path: Path) -> Samples:
    return decoder("HuggingFaceTB/SmolLM2-135M-Instruct", path, dynamo=True)
