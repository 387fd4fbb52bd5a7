"""Time engines fairly on a noisy machine."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import count, cycle, islice
from statistics import mean, median
from time import perf_counter, sleep

import numpy as np

from benchmarks.engines import Engine, Feed
from snoek_engine import TensorsInfo

VARIANTS = 4
TURN_SECONDS = 0.1
LEAST_CALLS = 3  # for each engine and shape
NEW_SHAPES = 6
SETTLE_SECONDS = 0.05  # for one engine's idle threads to stop spinning before the next one's turn


def variants(sample: Feed) -> list[Feed]:
    """The sample, and others of its shape, so that no call repeats the one before."""
    rng, feeds = np.random.default_rng(0), [sample]
    for _ in range(VARIANTS - 1):
        feeds.append({name: array.copy() for name, array in sample.items()})
        for array in feeds[-1].values():
            if array.dtype.kind == "f":
                array += rng.normal(0, 0.05 * array.std(), array.shape)
            else:
                array[array != 0] = rng.permutation(array[array != 0])  # padding stays in place
    return feeds


def latencies(engines: Mapping[str, Engine], feeds: list[Feed], seconds: float) -> dict[str, float]:
    """Seconds per call: the mean, over the feeds' shapes, of each shape's median.

    The engines take short turns, so that they share the noise.
    """
    shaped = [(shapes_of(feed), feed) for feed in feeds]
    times = {name: {shape: list[float]() for shape, _ in shaped} for name in engines}
    inputs, rounds = {name: cycle(shaped) for name in engines}, 0
    slow = set[str]()  # those whose calls are so long that cold caches do not show
    deadline = perf_counter() + seconds * len(engines)

    def enough() -> bool:
        return all(len(seen) >= LEAST_CALLS for each in times.values() for seen in each.values())

    while not enough() or perf_counter() < deadline:
        for name in islice(cycle(engines), rounds, rounds + len(engines)):
            sleep(SETTLE_SECONDS)
            # An untimed call brings the weights back into the caches.
            if name not in slow and timed(engines[name], feeds[rounds % len(feeds)]) > TURN_SECONDS:
                slow.add(name)
            end = perf_counter() + TURN_SECONDS
            while perf_counter() < end:
                shape, feed = next(inputs[name])
                times[name][shape].append(timed(engines[name], feed))
        rounds += 1
    return {name: mean(map(median, each.values())) for name, each in times.items()}


def new_shape_cost(engine: Engine, unseen: Iterator[list[Feed]]) -> float:
    """Median seconds by which the first call at a shape is slower than the calls after it."""
    costs = []
    for feeds in islice(unseen, NEW_SHAPES):
        first, *steady = (timed(engine, feed) for feed in feeds)
        costs.append(first - median(steady))
    return median(costs) if costs else float("nan")


def unseen_shapes(sample: Feed, contract: TensorsInfo, seen: set[object]) -> Iterator[Feed]:
    """The sample, ever longer on each of its named axes in turn. Adds their shapes to `seen`."""
    axes = dict.fromkeys(a for info in contract for a in info.shape or () if isinstance(a, str))
    for extra in count(1) if axes else ():
        for axis in axes:
            feed = {
                name: np.pad(array, _widths(contract[name].shape or (), axis, extra), "wrap")
                for name, array in sample.items()
            }
            if shapes_of(feed) not in seen:
                seen.add(shapes_of(feed))
                yield feed


def shapes_of(feed: Feed) -> object:
    return tuple(feed[name].shape for name in sorted(feed))


def timed(engine: Engine, feed: Feed) -> float:
    start = perf_counter()
    engine(feed)
    return perf_counter() - start


def _widths(shape: Sequence[object], grown: str, extra: int) -> list[tuple[int, int]]:
    return [(0, extra if axis == grown else 0) for axis in shape]
