"""What a row of the table is measured on."""

from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks import timing
from benchmarks.engines import Feed
from benchmarks.lengths import with_changing_lengths
from snoek_engine import Model, load_model


class Sample(NamedTuple):
    name: str
    feeds: list[Feed]  # so that no call repeats the one before
    unseen: Iterator[list[Feed]]  # each list at one new shape


class Case(NamedTuple):
    name: str
    path: Path
    model: Model
    samples: list[Sample]


def stored_case(folder: Path) -> Case:
    """A model that was built with its samples."""
    path = folder / "1" / "model.onnx"
    model = load_model(path)
    files = sorted((folder / "samples").glob("*.npz"), key=lambda file: file.stat().st_size)
    stored = {file.stem: dict(np.load(file)) for file in files}
    changing = with_changing_lengths(stored)
    seen = set(map(timing.shapes_of, chain(stored.values(), *changing.values())))
    first, contract = model.inputs[0].name, model.inputs.copy()
    if contract[0].shape[0] is None:  # skl2onnx leaves the batch axis without a name
        contract.set_shape(0, ("batch", *contract[0].shape[1:]))

    def variants(feed: Feed) -> list[Feed]:
        """Only the first input varies: the others are masks, lengths and settings."""
        return [feed | other for other in timing.variants({first: feed[first]})]

    samples = [
        Sample(
            name,
            changing.get(name) or variants(feed),
            map(variants, timing.unseen_shapes(feed, contract, seen)),
        )
        for name, feed in stored.items()
    ]
    return Case(folder.name, path, model, samples)
