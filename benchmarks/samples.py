"""The inputs that the benchmark models are timed on."""

import json
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from sklearn.datasets import load_sample_images
from tokenizers import Tokenizer

Feed: TypeAlias = dict[str, NDArray[Any]]
Samples: TypeAlias = dict[str, Feed]

# What a search or support service sees: queries, sentences and a few short paragraphs.
TEXTS = [
    "The train to the coast was late again, but the view made up for the wait.",
    "how do I reset my password",
    "I ordered the blue kettle two weeks ago and received a toaster instead. Could you send the"
    " right item and tell me where to return this one?",
    "Great value for the price.",
    "Bees tell each other where to find flowers by dancing on the honeycomb.",
    "The plot wanders for an hour, and by the time it finds its way nobody cares.",
    "cheap flights from Lisbon to Oslo in March",
    "Our database ran out of disk space on Tuesday night. Writes failed for about forty minutes,"
    " until the engineer on call removed old backups. No customer data was lost, and we have"
    " added an alert that fires when a disk is 80% full.",
    "Is it safe to freeze cooked rice?",
    "She opened the bakery with a borrowed oven and now employs eleven people.",
    "The battery lasts two days, the screen is bright, and the camera is better than I expected"
    " from such a small phone.",
    "Please cancel my subscription at the end of this month.",
    "Heavy rain is expected in the north on Friday, with a risk of flooding near rivers.",
    "python sort dictionary by value",
    "A warm, funny and beautifully acted film about two brothers who inherit a failing farm.",
    "Whisk the eggs with the sugar until pale, fold in the flour, and bake for twenty-five"
    " minutes. Let the cake cool in the tin before you turn it out.",
    "The room smelled of smoke and the shower never got warm.",
    "What is the difference between a virus and a bacterium?",
    "The central bank left interest rates unchanged, saying that inflation had slowed but that"
    " wages were still rising quickly.",
    "Thanks, that fixed it!",
    "After the update the app closes whenever I try to attach a photo to a message.",
    "Glaciers form where more snow falls in winter than melts in summer. Over many years the"
    " lower layers are pressed into ice, which creeps downhill under its own weight and carves"
    " wide valleys out of the rock.",
    "best hiking boots for wide feet",
    "The home side scored twice in the last five minutes to reach the final.",
    "Tenants must give thirty days of written notice before moving out, unless the lease says"
    " otherwise.",
    "Can we move tomorrow's meeting to three o'clock?",
    "I wanted to like this book, but the characters all speak in the same flat voice.",
    "The museum is closed on Mondays.",
    "Patients who walked for half an hour a day slept better and reported less pain than those"
    " who did not, although the study was small and lasted only six weeks.",
    "My card was charged twice for the same order.",
    "Solar panels produce less power on very hot days than on cool, clear ones.",
    "The staff were friendly, the soup was excellent, and we will certainly come back.",
]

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
