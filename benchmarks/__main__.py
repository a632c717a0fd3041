"""Run teei and its peers in turn on the same servers, and print medians, spread and ratios."""

import argparse
import signal
from importlib import import_module
from pathlib import Path

from benchmarks import report
from benchmarks.rig import Rig

# Growth comes last, as it leaves ten million runs behind.
WORKS = (
    "jobs",
    "tracing",
    "enqueuing",
    "sweeps",
    "flows",
    "limits",
    "burst",
    "latency",
    "idle",
    "recovery",
    "backlog",
    "snapshot",
    "million",
    "growth",
)


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("works", nargs="*", metavar="WORK", help=f"any of {', '.join(WORKS)} (default: all)")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--scale", type=float, default=1, help="multiplies every size, for a quick look")
    parser.add_argument("--only", metavar="TEXT", default="", help="only the contenders whose name has this in it")
    parser.add_argument("--plot", type=Path, default=Path("benchmarks.png"))
    options = parser.parse_args()
    if unknown := set(options.works) - set(WORKS):
        parser.error(f"Unknown work: {', '.join(unknown)}. Choose from {', '.join(WORKS)}.")

    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that the servers are stopped.
    tables = []
    with Rig(options.scale) as rig:
        for work in WORKS:
            if work in (options.works or WORKS):
                for race in import_module(f"benchmarks.{work}").races(rig):
                    for table in race.run(rig, options.rounds, options.only):
                        print(report.text(table), flush=True)
                        tables.append(table)
    report.plot(tables, options.plot)


if __name__ == "__main__":
    main()
