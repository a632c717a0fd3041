"""Time the recovery from one fault at a time, with a free process to take the work, and print a Markdown table.

Each kind has its own PostgreSQL and Redis. Most of them only wait, so a few run side by side.
"""

import argparse
import multiprocessing
import os
import signal
import sys
import tempfile
import time
import traceback
from collections import defaultdict
from pathlib import Path

from tests.chaos.servers import Servers
from tests.chaos.spread import spread

#: In the order of the table. Each is a method of `Scenes`.
KINDS = (
    "worker-killed",
    "parent-killed",
    "child-killed",
    "worker-frozen",
    "worker-stopped",
    "owner-killed",
    "owner-frozen",
    "owner-stopped",
    "postgres-back",
    "broker-back",
)


def parse():
    parser = argparse.ArgumentParser(prog="python -m tests.chaos.lone", description=__doc__)
    parser.add_argument("kinds", nargs="*", metavar="KIND", help=f"any of {', '.join(KINDS)} (default: all)")
    parser.add_argument("--samples", type=int, default=20, help="of each kind (default: 20)")
    parser.add_argument("--together", type=int, default=3, help="how many kinds run side by side (default: 3)")
    parser.add_argument("--pgbouncer", action="store_true", help="go through PgBouncer in transaction mode")
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="a new folder to leave the logs and the data in")
    options = parser.parse_args()
    if unknown := set(options.kinds) - set(KINDS):
        parser.error(f"Unknown kind: {', '.join(unknown)}. Choose from {', '.join(KINDS)}.")
    if min(options.samples, options.together) < 1:
        parser.error("--samples and --together must be at least 1")
    if options.keep and options.keep.exists():
        parser.error(f"{options.keep} exists already")
    return options


def sample(kind, folder, options):
    """In a process of its own, since Django is set up once. Returns seconds by (from, to), and if all went well."""
    times = defaultdict(list)
    try:
        with Servers(folder / kind, pooled=options.pgbouncer, broker="redis") as servers:
            servers.set_up_django()
            from tests.chaos.scenes import Scenes  # It imports models.

            with Scenes(servers, folder / kind) as scenes:
                for number in range(1, options.samples + 1):
                    measured = getattr(scenes, kind.replace("-", "_"))()
                    for row, seconds in measured.items():
                        times[row].append(seconds)
                    print(f"{kind} {number}:", *(f"{each:.2f}" for each in measured.values()), file=sys.stderr)
    except Exception:
        print(f"{kind} FAILED:\n{traceback.format_exc()}", file=sys.stderr)
        return times, False
    return times, True


def unwind_when_told_to_stop():
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))  # So that nothing is left running or frozen.


def leave_ctrl_c_to_the_parent():
    unwind_when_told_to_stop()
    signal.signal(signal.SIGINT, lambda *_: None)


def main():
    options, began = parse(), time.monotonic()
    kinds = [kind for kind in KINDS if kind in (options.kinds or KINDS)]
    unwind_when_told_to_stop()
    processes = multiprocessing.get_context("spawn")
    with (
        tempfile.TemporaryDirectory(prefix="chaos-") as scratch,
        processes.Pool(options.together, leave_ctrl_c_to_the_parent, maxtasksperchild=1) as pool,
    ):
        folder = (options.keep or Path(scratch)).absolute()
        longest_first = sorted(kinds, key=lambda kind: not kind.endswith("frozen"))
        pending = {kind: pool.apply_async(sample, (kind, folder, options)) for kind in longest_first}
        results = [pending[kind].get() for kind in kinds]
    print("| From | To | Samples | Median | 90% | Longest |\n|---|---|---|---|---|---|")
    for times, _ in results:
        for row, seconds in times.items():
            print(f"| {' | '.join([*row, *spread(seconds)])} |")
    minutes, load = (time.monotonic() - began) / 60, os.getloadavg()[1]
    print(f"\nIn seconds. It took {minutes:.1f} min on {os.cpu_count()} cores, with a load average of {load:.1f}.")
    return 0 if all(went_well for _, went_well in results) else 1


if __name__ == "__main__":
    sys.exit(main())
