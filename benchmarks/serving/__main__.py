"""Measure Snoek on the wire, beside other servers: each on one core, the load on another."""

import argparse
import gc
import os
import shutil
from pathlib import Path

from benchmarks.__main__ import HERE, build
from benchmarks.serving import beside_peers, monitoring, overhead, text
from benchmarks.serving.servers import LOAD_CORE, SETUPS, python_of

PARTS = "policy", "models", "large", "monitoring", "text"
PEERS = list(dict.fromkeys(setup.server for setup in SETUPS[1:]))


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.serving", description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"default: {' '.join(PARTS)}")
    parser.add_argument("--models", type=Path, default=HERE / "models", metavar="DIR")
    parser.add_argument("--peers", nargs="*", choices=PEERS, default=PEERS)
    parser.add_argument("--rounds", type=int, default=3, help="of every server (default: 3)")
    parser.add_argument("--seconds", type=int, default=2, help="of each crowd (default: 2)")
    options = parser.parse_args()
    parts, models = options.parts or PARTS, options.models.resolve()
    if unknown := set(parts) - set(PARTS):
        parser.error(f"unknown part {min(unknown)}; choose from {', '.join(PARTS)}")
    if min(options.rounds, options.seconds) < 1:
        parser.error("--rounds and --seconds must be at least 1")
    if LOAD_CORE is None or not (shutil.which("wrk") and shutil.which("taskset")):
        parser.error("it needs two cores, and the programs wrk and taskset")

    needed = ["policy"] * bool({"policy", "monitoring"} & {*parts})
    needed += ["minilm", "resnet50"] * ("models" in parts)
    needed += ["minilm"] * ("text" in parts)
    if missing := [name for name in dict.fromkeys(needed) if not (models / name).exists()]:
        build(missing, models)
    for peer in options.peers if "policy" in parts else ():
        python_of(peer)
    if "text" in parts:
        python_of("FastAPI")

    os.sched_setaffinity(0, {LOAD_CORE})
    gc.freeze()  # a full collection here would count as the server's latency
    if "policy" in parts:
        setups = [setup for setup in SETUPS if setup.server in ("Snoek", *options.peers)]
        beside_peers.report(models / "policy", setups, options.rounds, options.seconds)
        print()
    if "models" in parts:
        overhead.report_models(models, 5 * options.seconds)
        print()
    if "large" in parts:
        overhead.report_large()
        print()
    if "monitoring" in parts:
        monitoring.report(models / "policy", options.rounds)
        print()
    if "text" in parts:
        text.report(models / "minilm", options.rounds, options.seconds)


if __name__ == "__main__":
    main()
