"""What a row of the table is measured on."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks import timing
from benchmarks.engines import Feed
from snoek_engine import Model, load_model


class Sample(NamedTuple):
    name: str
    feeds: list[Feed]  # of one shape, so that no call repeats the one before
    unseen: Iterator[list[Feed]]  # the same, at ever new shapes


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
    seen = {timing.shapes_of(feed) for feed in stored.values()}
    first, contract = model.inputs[0].name, model.inputs.copy()
    if contract[0].shape[0] is None:  # skl2onnx leaves the batch axis without a name
        contract.set_shape(0, ("batch", *contract[0].shape[1:]))

    def variants(feed: Feed) -> list[Feed]:
        """Only the first input varies: the others are masks, lengths and settings."""
        return [feed | other for other in timing.variants({first: feed[first]})]

    samples = [
        Sample(
            name,
            variants(feed),
            map(variants, timing.unseen_shapes(feed, contract, seen)),
        )
        for name, feed in stored.items()
    ]
    return Case(folder.name, path, model, samples)
