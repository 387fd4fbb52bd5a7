"""Measure what batching costs and gains, a server under overload, and fairness between models."""

import argparse
import asyncio
import gc
import os
import platform
import resource
from collections import Counter
from itertools import cycle
from pathlib import Path
from statistics import median
from time import perf_counter

import numpy as np
import uvloop

from benchmarks.scheduling.load import HEALTH, requests, serving
from snoek_engine import available_cores

ROUNDS = 8  # of turns between batching on and off, which then share the machine's noise
SETTINGS = {"on": "", "off": "batching = false"}


def row(measure: str, result: str, goal: str = "", met: bool = True) -> None:
    print(f"| {measure} | {result} | {goal}{'' if met else ': missed'} |", flush=True)


async def batching(models: Path, threads: int, scale: float) -> None:
    for name, goal in (("policy", None), ("minilm", 1.15)):
        served = {key: (models / name / "1/model.onnx", text) for key, text in SETTINGS.items()}
        messages = {key: requests(models / name, key) for key in SETTINGS}
        with serving(served, threads) as server:
            for key in SETTINGS:  # makes the plans
                await server.closed_loop(messages[key], 16, 3 * scale)
            alone, rates = ({key: [] for key in SETTINGS} for _ in range(2))
            end = perf_counter() + 8 * scale
            while perf_counter() < end:
                for key in SETTINGS:  # in runs, so that its weights are back in the cache
                    alone[key].append(np.mean([await server.timed(x) for x in messages[key][:32]]))
            for key in [*SETTINGS] * ROUNDS:
                rates[key].append((await server.closed_loop(messages[key], 16, 1.5 * scale))[0])
        on, off = (1000 * median(alone[key]) for key in SETTINGS)
        result = f"{on:.3f} ms with batching, {off:.3f} without: {on / off - 1:+.1%}"
        row(f"`{name}`, a lone caller", result, "Within 5%", on / off <= 1.05)
        on, off = (median(rates[key]) for key in SETTINGS)
        result = f"{on:.0f} a second with batching, {off:.0f} without: {on / off:.2f} times"
        row(
            f"`{name}`, 16 callers",
            result,
            f"{goal} times" if goal else "",
            on / off >= (goal or 0),
        )


async def overload(models: Path, threads: int, scale: float) -> None:
    """Requests arrive on a clock, whatever became of the earlier ones."""
    seconds, messages = 30 * scale, requests(models / "resnet50", "resnet50")
    with serving({"resnet50": (models / "resnet50/1/model.onnx", "")}, threads) as server:
        await server.closed_loop(messages, 16, 2 * scale)
        peak = max([(await server.closed_loop(messages, n, 5 * scale))[0] for n in (threads, 16)])
        statuses, health, memory, waiting = Counter(), [], [], set()

        async def call(message: bytes) -> None:
            status = await server.send(message)
            statuses[status] += 1

        async def watch() -> None:
            while True:
                health.append(await server.timed(HEALTH))
                if len(memory) <= perf_counter() - start:
                    memory.append(server.resident_mib())
                await asyncio.sleep(0.05)

        start, watching = perf_counter(), asyncio.create_task(watch())
        for number, message in zip(range(int(10 * peak * seconds)), cycle(messages)):
            await asyncio.sleep(start + number / (10 * peak) - perf_counter())
            waiting.add(task := asyncio.create_task(call(message)))
            task.add_done_callback(waiting.discard)
        elapsed = perf_counter() - start
        for task in (watching, *waiting):
            task.cancel()
        await asyncio.wait([watching, *waiting])

    rate, full = statuses[200] / elapsed, memory[len(memory) // 3 :]
    result = f"{rate:.1f} a second, {rate / peak:.0%} of the peak; {statuses[503]} refused"
    row(
        f"`resnet50`, ten times its capacity for {elapsed:.0f} s", result, "90%", rate >= 0.9 * peak
    )
    result = f"{memory[0]:.0f} MiB at first; {min(full):.0f} to {max(full):.0f} after a third"
    row("Memory meanwhile", result, "Flat", max(full) <= 1.1 * min(full))
    result = f"{1000 * median(health):.1f} ms median, {1000 * max(health):.0f} at most"
    row("Health meanwhile", result, "100 ms", max(health) <= 0.1)


async def fairness(models: Path, _: int, scale: float) -> None:
    names = "minilm", "resnet50"
    light, heavy = (requests(models / name, name) for name in names)
    with serving({name: (models / name / "1/model.onnx", "") for name in names}, 1) as server:
        await server.closed_loop(light, 1, 1)
        _, quiet = await server.closed_loop(light, 1, 2 * scale)
        (_, busy), (flood, _) = await asyncio.gather(
            server.closed_loop(light, 1, 15 * scale), server.closed_loop(heavy, 8, 15 * scale)
        )
    alone, beside = (1000 * np.quantile(x, 0.99) for x in (quiet, busy))
    result = f"p99 {beside:.0f} ms, against {alone:.0f} alone; `resnet50` {flood:.1f} a second"
    row("One thread: a lone `minilm` caller beside a flood", result, "50 ms", beside < 50)


PARTS = {part.__name__: part for part in (batching, overload, fairness)}


def main() -> None:
    default = os.environ.get("SNOEK_TEST_MODELS", Path(__file__).parents[1] / "models")
    parser = argparse.ArgumentParser(prog="python -m benchmarks.scheduling", description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"default: {' '.join(PARTS)}")
    parser.add_argument("--models", type=Path, default=Path(default), metavar="DIR")
    parser.add_argument("--threads", type=int, default=available_cores())
    parser.add_argument("--scale", type=float, default=1, help="of every duration (default: 1)")
    options = parser.parse_args()
    if unknown := set(options.parts) - PARTS.keys():
        parser.error(f"unknown part {min(unknown)}; choose from {', '.join(PARTS)}")
    for name in ("policy", "minilm", "resnet50"):
        if not (options.models / name).exists():
            parser.error(f"{options.models} lacks {name}; `make benchmark` builds it")

    # Every queued request holds a connection, here and in the server.
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, 4096)), hard))
    gc.freeze()  # a full collection here would count as the server's latency
    print(f"{platform.machine()}, {available_cores()} cores, --threads {options.threads}\n")
    print("| Measure | Result | Goal |\n|---|---|---|")
    for name in options.parts or PARTS:
        uvloop.run(PARTS[name](options.models.resolve(), options.threads, options.scale))


if __name__ == "__main__":
    main()
