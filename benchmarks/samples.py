"""The inputs that the benchmark models are timed on."""

import json
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from sklearn.datasets import load_sample_images
from tokenizers import Tokenizer

from benchmarks.texts import TEXTS

Feed: TypeAlias = dict[str, NDArray[Any]]
Samples: TypeAlias = dict[str, Feed]

# Piper reads phonemes, not letters; the look-alike characters are IPA symbols.
# ruff: noqa: RUF001
PHONEMES = [
    "ðə tɹˈeɪn tə ðə kˈoʊst wʌz lˈeɪt ɐɡˈɛn.",
    "θˈæŋk juː fɔːɹ kˈɔːlɪŋ.",
    "hˈɛvi ɹˈeɪn ɪz ɛkspˈɛktᵻd ɪnðə nˈɔːɹθ ˌɔn fɹˈaɪdeɪ.",
    "ðə mjuːzˈiəm ɪz klˈoʊzd ˌɔn mˈʌndeɪz.",
]


def split(name: str, rows: NDArray[Any]) -> Samples:
    return {"single": {name: rows[:1]}, "batch": {name: rows}}


def photos() -> Samples:
    """Eight random crops of scikit-learn's two photographs, normalized as for ImageNet."""
    rng, sources, crops = np.random.default_rng(0), load_sample_images().images, []
    for i in range(8):
        side = rng.integers(280, 420)
        top, left = rng.integers(427 - side), rng.integers(640 - side)
        crop = sources[i % 2][top : top + side, left : left + side]
        crops.append(np.asarray(Image.fromarray(crop).resize((224, 224))))
    pixels = (np.stack(crops) / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    return split("pixel_values", pixels.transpose(0, 3, 1, 2).astype(np.float32, order="C"))


def sentences(path: Path, *, token_types: bool = True) -> Samples:
    """TEXTS, tokenized. `long` is one 256-token document."""
    tokenizer = Tokenizer.from_file(str(path))
    tokenizer.enable_padding()
    tokenizer.enable_truncation(256)
    fields = {"input_ids": "ids", "attention_mask": "attention_mask"}
    if token_types:
        fields["token_type_ids"] = "type_ids"

    def encode(texts: list[str]) -> Feed:
        rows = tokenizer.encode_batch(texts)
        return {k: np.array([getattr(r, f) for r in rows], np.int64) for k, f in fields.items()}

    return {"single": encode(TEXTS[:1]), "batch": encode(TEXTS), "long": encode([" ".join(TEXTS)])}


def phonemes(voice: Path) -> Samples:
    """PHONEMES, as a Piper voice's settings number them. Only `noisy` turns its noise on."""
    ids = json.loads(voice.read_bytes())["phoneme_id_map"]

    def encode(texts: list[str], scales: tuple[float, ...] = (0, 1, 0)) -> Feed:
        rows = [[ids[symbol][0] for symbol in "_".join(f"^{text}$")] for text in texts]
        lengths = np.array([len(row) for row in rows], np.int64)
        padded = np.array([row + [0] * (lengths.max() - len(row)) for row in rows], np.int64)
        return {"input": padded, "input_lengths": lengths, "scales": np.array(scales, np.float32)}

    noisy = encode(PHONEMES[:1], (0.667, 1, 0.8))
    return {"single": encode(PHONEMES[:1]), "batch": encode(PHONEMES), "noisy": noisy}
