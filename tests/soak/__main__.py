"""Mix models, transports, mistakes and reloads on loopback, and check every answer."""

import tempfile
from pathlib import Path
from typing import Annotated

import typer

from tests.soak.running import SAMPLES, soak, start


def main(
    seconds: Annotated[float, typer.Option(min=1)] = 1200,
    rate: Annotated[float, typer.Option(min=1, help="The most requests a second.")] = 2000,
    seed: int = 0,
):
    def show(report):
        if len(report.vitals) % (SAMPLES // 20) == 0:
            vitals = ", ".join(f"{count} {name}" for name, count in report.vitals[-1].items())
            done, faults = len(report.vitals) / SAMPLES, len(report.faults)
            print(
                f"{done:4.0%}  {report.requests.total()} requests, {faults} faults; {vitals}",
                flush=True,
            )

    with tempfile.TemporaryDirectory() as folder, start(Path(folder)) as server:
        report = soak(server, Path(folder), seconds=seconds, rate=rate, seed=seed, watch=show)
    print(", ".join(f"{name} {count}" for name, count in report.requests.most_common()))
    print(*report.faults or ["No faults."], sep="\n")
    raise typer.Exit(bool(report.faults))


typer.run(main)
