"""Build benchmark models: `python -m benchmarks.zoo DIR NAME...`, with requirements-models.txt.

Each becomes DIR/NAME/1/model.onnx, with inputs in DIR/NAME/samples: single.npz is one request and
batch.npz a typical batch. Pretrained weights come from Hugging Face. Both of PyTorch's exporters
are used, because they write different graphs.
"""

import shutil
import sys
from collections.abc import Callable
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import onnx
import torch
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file
from skl2onnx import to_onnx
from sklearn.datasets import load_digits, make_classification
from sklearn.ensemble import RandomForestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from torch import nn
from transformers import (
    AutoModelForImageClassification,
    AutoModelForSequenceClassification,
    AutoTokenizer,
)

from benchmarks.samples import Feed, Samples, phonemes, photos, sentences, split

Weights: TypeAlias = dict[str, torch.Tensor]
Axes: TypeAlias = dict[str, dict[int, str]]
Recipe: TypeAlias = Callable[[Path], Samples]


class Residual(nn.ModuleList):
    def forward(self, x: torch.Tensor) -> torch.Tensor:
        body, shortcut = self
        return body(x) + shortcut(x)


def export(net: nn.Module, samples: Samples, path: Path, *, dynamo: bool) -> Samples:
    """Export a classifier with a variable batch axis and, for tokens, sequence axis."""
    feed = {name: rows[:2] for name, rows in samples["batch"].items()}
    axes = {0: "batch", 1: "sequence"} if "input_ids" in feed else {0: "batch"}
    write(net, feed, dict.fromkeys(feed, axes), {"logits": {0: "batch"}}, path, dynamo=dynamo)
    return samples


def write(
    net: nn.Module, feed: Feed, inputs: Axes, outputs: Axes, path: Path, *, dynamo: bool
) -> None:
    """Export with either exporter, given the variable axes of each input and output."""
    options: dict[str, Any]
    arguments = tuple(map(torch.from_numpy, feed.values()))
    if dynamo:
        shapes = [inputs[name] for name in feed]
        options = {"dynamic_shapes": shapes, "external_data": False, "verbose": False}
    else:
        options = {"dynamic_axes": inputs | outputs, "opset_version": 17}
    options |= {"input_names": list(feed), "output_names": list(outputs), "dynamo": dynamo}
    torch.onnx.export(net.eval(), arguments, str(path), **options)


def conv_norm(weights: Weights, conv: str, norm: str, stride: int = 1) -> nn.Module:
    """Rebuild a convolution and its batch norm from a timm checkpoint."""
    out, per_group, size, _ = weights[f"{conv}.weight"].shape
    groups = out if per_group == 1 else 1
    layers = (
        nn.Conv2d(per_group * groups, out, size, stride, size // 2, groups=groups, bias=False),
        nn.BatchNorm2d(out),
    )
    for layer, prefix in zip(layers, (conv, norm), strict=True):
        layer.load_state_dict({key: weights[f"{prefix}.{key}"] for key in layer.state_dict()})
    return nn.Sequential(*layers)


def pooled_head(weights: Weights, prefix: str) -> nn.Module:
    linear = nn.Linear(weights[f"{prefix}.weight"].shape[1], 1000)
    linear.load_state_dict({key: weights[f"{prefix}.{key}"] for key in ("weight", "bias")})
    return nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), linear)


def policy(path: Path) -> Samples:
    """A 64-128-128-8 control policy with seeded weights."""
    model = onnx.parser.parse_model("""
        <ir_version: 8, opset_import: ["" : 17]>
        policy (float[batch, 64] observation) => (float[batch, 8] action) {
            a = Gemm <transB = 1> (observation, w0, b0)
            b = Tanh (a)
            c = Gemm <transB = 1> (b, w1, b1)
            d = Tanh (c)
            action = Gemm <transB = 1> (d, w2, b2)
        }""")
    rng = np.random.default_rng(0)
    for i, (n_in, n_out) in enumerate(pairwise([64, 128, 128, 8])):
        for name, shape in {f"w{i}": (n_out, n_in), f"b{i}": (n_out,)}.items():
            values = rng.normal(0, n_in**-0.5, shape).astype(np.float32)
            model.graph.initializer.append(onnx.numpy_helper.from_array(values, name))
    onnx.save(model, path)
    return split("observation", rng.standard_normal((64, 64), np.float32))


def forest(path: Path) -> Samples:
    """A scaler and 100 full-depth trees; skl2onnx's defaults end the graph in a ZipMap."""
    x, y = make_classification(5256, 30, n_informative=12, n_classes=3, scale=None, random_state=0)
    x = x.astype(np.float32)
    pipeline = make_pipeline(StandardScaler(), RandomForestClassifier(random_state=0))
    onnx.save(to_onnx(pipeline.fit(x[256:], y[256:]), x[:1], name="forest"), path)
    return split("X", x[:256])


def digits(path: Path) -> Samples:
    """A small CNN trained on 8x8 digits; the samples are left out of training."""
    torch.manual_seed(0)
    data = load_digits()
    images = (data.images[:, None] / 16).astype(np.float32)
    x, y = torch.from_numpy(images[64:]), torch.from_numpy(data.target[64:])
    features = nn.Conv2d(1, 16, 3, padding=1), nn.ReLU(), nn.Conv2d(16, 32, 3, padding=1), nn.ReLU()
    head = nn.MaxPool2d(2), nn.Flatten(), nn.Linear(512, 64), nn.ReLU(), nn.Linear(64, 10)
    net = nn.Sequential(*features, *head)
    optimizer = torch.optim.Adam(net.parameters(), 3e-3)
    for _ in range(400):
        rows = torch.randint(len(x), (64,))
        optimizer.zero_grad()
        torch.autograd.backward(nn.functional.cross_entropy(net(x[rows]), y[rows]))
        optimizer.step()
    return export(net, split("image", images[:64]), path, dynamo=True)


def resnet18(path: Path) -> Samples:
    """timm's weights in plain PyTorch layers, which avoids depending on torchvision."""
    weights = load_file(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors"))
    unit = partial(conv_norm, weights)
    net = nn.Sequential(unit("conv1", "bn1", 2), nn.ReLU(), nn.MaxPool2d(3, 2, 1))
    for p in (f"layer{stage}.{block}." for stage in range(1, 5) for block in range(2)):
        down = p + "downsample.0.weight" in weights
        first = unit(p + "conv1", p + "bn1", 2 if down else 1)
        body = nn.Sequential(first, nn.ReLU(), unit(p + "conv2", p + "bn2"))
        shortcut = unit(p + "downsample.0", p + "downsample.1", 2) if down else nn.Identity()
        net.extend([Residual([body, shortcut]), nn.ReLU()])
    return export(net.append(pooled_head(weights, "fc")), photos(), path, dynamo=True)


def mobilenetv2(path: Path) -> Samples:
    """timm's pretrained weights in plain PyTorch layers."""
    weights = load_file(hf_hub_download("timm/mobilenetv2_100.ra_in1k", "model.safetensors"))
    unit, act, p = partial(conv_norm, weights), nn.ReLU6(), "blocks.0.0."
    net = nn.Sequential(unit("conv_stem", "bn1", 2), act)
    net.extend([unit(p + "conv_dw", p + "bn1"), act, unit(p + "conv_pw", p + "bn2")])
    for stage, (blocks, stride) in enumerate([(2, 2), (3, 2), (4, 2), (3, 1), (3, 2), (1, 1)], 1):
        for block in range(blocks):
            p = f"blocks.{stage}.{block}."
            expand, project = unit(p + "conv_pw", p + "bn1"), unit(p + "conv_pwl", p + "bn3")
            depthwise = unit(p + "conv_dw", p + "bn2", 1 if block else stride)
            body = nn.Sequential(expand, act, depthwise, act, project)
            net.append(Residual([body, nn.Identity()]) if block else body)
    net.extend([unit("conv_head", "bn2"), act, pooled_head(weights, "classifier")])
    return export(net, photos(), path, dynamo=False)


def image_classifier(repo: str, path: Path, *, dynamo: bool) -> Samples:
    net = AutoModelForImageClassification.from_pretrained(repo)
    return export(net, photos(), path, dynamo=dynamo)


def minilm(name: str, path: Path) -> Samples:
    """A published ONNX file, unchanged."""
    repo, tokenizer = "Xenova/all-MiniLM-L6-v2", path.with_name("tokenizer.json")
    shutil.copyfile(hf_hub_download(repo, f"onnx/{name}.onnx"), path)
    shutil.copyfile(hf_hub_download(repo, "tokenizer.json"), tokenizer)
    return sentences(tokenizer)


def distilbert_sst2(path: Path) -> Samples:
    repo = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
    tokenizer = path.with_name("tokenizer.json")
    AutoTokenizer.from_pretrained(repo).backend_tokenizer.save(str(tokenizer))
    net = AutoModelForSequenceClassification.from_pretrained(repo)
    return export(net, sentences(tokenizer, token_types=False), path, dynamo=True)


def piper(path: Path) -> Samples:
    """A published voice, unchanged."""
    repo, voice = "rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
    shutil.copyfile(hf_hub_download(repo, voice), path)
    return phonemes(Path(hf_hub_download(repo, f"{voice}.json")))


RECIPES: dict[str, Recipe] = {
    "policy": policy,
    "forest": forest,
    "digits": digits,
    "resnet18": resnet18,
    "resnet50": partial(image_classifier, "microsoft/resnet-50", dynamo=False),
    "mobilenetv2": mobilenetv2,
    "minilm": partial(minilm, "model"),
    "minilm-int8": partial(minilm, "model_quantized"),
    "distilbert-sst2": distilbert_sst2,
    "vit-base": partial(image_classifier, "google/vit-base-patch16-224", dynamo=True),
    "piper": piper,
}


def build(name: str, recipe: Recipe, folder: Path) -> None:
    """Build under a hidden name, so that an interrupted run leaves no half-written model."""
    print(f"Building {name}", flush=True)
    staging = folder / f".{name}.partial"
    shutil.rmtree(staging, ignore_errors=True)
    (staging / "1").mkdir(parents=True)
    (staging / "samples").mkdir()
    for sample, feed in recipe(staging / "1" / "model.onnx").items():
        np.savez(staging / "samples" / sample, allow_pickle=False, **feed)
    staging.rename(folder / name)


if __name__ == "__main__":
    for name in sys.argv[2:]:
        build(name, RECIPES[name], Path(sys.argv[1]))
