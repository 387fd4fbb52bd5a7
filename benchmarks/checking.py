"""Check what an engine answers against an oracle."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from benchmarks.engines import Engine, Feed
from benchmarks.policies import branch_sizes
from benchmarks.timing import shapes_of
from benchmarks.tolerance import Tolerance
from snoek_engine import Model

ORACLE_DRAWS, ORACLE_VALUES = 100, 100_000  # for each feed, whichever is reached first
SHAPE_DRAWS = 4


class Checker:
    """Sampled outputs differ from run to run, so only their range can be checked."""

    def __init__(self, model: Model, oracle: Engine) -> None:
        self._names, self._oracle = model.outputs.names, oracle
        self._sampled = [
            n for n in self._names if model.samples and model.with_outputs([n]).samples
        ]
        self._branches, self.tolerance = branch_sizes(model), Tolerance(model)

    def errors(self, engines: Mapping[str, Engine], feeds: list[Feed]) -> dict[str, float]:
        """Each engine's largest error in an output that is not sampled, on a feed of each shape."""
        varying, shares = self._varying(feeds[0]), {name: [0.0] for name in engines}
        for feed in {shapes_of(feed): feed for feed in feeds}.values():
            expected = self._run(self._oracle, feed)
            for engine, run in engines.items():
                for name, got in self._run(run, feed).items():
                    if got.shape != expected[name].shape and varying.get(name) != "shape":
                        shares[engine].append(np.inf)
                    elif name not in varying:
                        shares[engine].append(self.tolerance.error(got, expected[name]))
        return {engine: float(np.max(x)) for engine, x in shares.items()}  # np.max keeps NaN

    def out_of_range(self, engine: Engine, feeds: list[Feed]) -> Iterator[str]:
        """The sampled outputs in which the engine gives a value that it should never draw."""
        for name in self._varying(feeds[0]):
            got = [self._run(engine, feed)[name] for feed in feeds]
            if got[0].dtype.kind == "f":
                draws = feeds * max(min(ORACLE_DRAWS, ORACLE_VALUES // got[0].size), 1)
                usual = np.concatenate([self._run(self._oracle, f)[name] for f in draws], None)
                margin = np.ptp(usual) / 2  # the oracle's draws miss the far tails
                low, high = usual.min() - margin, usual.max() + margin
                fine = all(((x >= low) & (x <= high)).all() for x in got)
            else:
                fine = all(map(self._allowed, got, feeds))
            if not fine:
                yield name

    def _varying(self, feed: Feed) -> dict[str, str]:
        """Whether each sampled output varies in "shape" or "values". Inputs can mute noise."""
        runs = [self._run(self._oracle, feed) for _ in range(SHAPE_DRAWS if self._sampled else 0)]
        varying = {}
        for name in self._sampled:
            first, *others = (run[name] for run in runs)
            if any(x.shape != first.shape for x in others):
                varying[name] = "shape"
            elif first.dtype.kind != "f" or not np.array_equal(first, others[0]):
                varying[name] = "values"
        return varying

    def _allowed(self, actions: NDArray[Any], feed: Feed) -> bool:
        sizes = self._branches
        if sizes is None or not ((actions >= 0) & (actions < sizes)).all():
            return False
        columns = sizes.cumsum() - sizes + actions
        return bool(np.take_along_axis(feed["action_masks"], columns, 1).all())

    def _run(self, engine: Engine, feed: Feed) -> Feed:
        """Copies, because an engine may reuse its outputs' memory."""
        return dict(zip(self._names, map(_as_array, engine(feed)), strict=True))


def _as_array(output: Any) -> NDArray[Any]:
    """ONNX Runtime gives a ZipMap's rows as dictionaries."""
    return np.array([list(row.values()) for row in output] if isinstance(output, list) else output)
