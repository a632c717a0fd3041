"""Run real beats and workers under a seeded series of faults, then check the stored rows. Exits 1 on a violation.

Ctrl-C ends the series early. The trial still settles and reports, unless it is pressed again.
"""

import argparse
import random
import signal
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

from tests.chaos.brokers import BROKERS
from tests.chaos.series import KINDS
from tests.chaos.servers import Servers

DEPLOY_FROM = 50


def parse():
    parser = argparse.ArgumentParser(prog="python -m tests.chaos", description=__doc__)
    parser.add_argument("--faults", type=int, default=50, help="how many; one starts every 2 to 3 s (default: 50)")
    parser.add_argument("--seed", type=int, default=random.randrange(10**6), help="repeats a series of faults")
    parser.add_argument("--broker", choices=BROKERS, default="redis", help="see scripts/brokers (default: redis)")
    parser.add_argument("--pgbouncer", action="store_true", help="go through PgBouncer in transaction mode")
    parser.add_argument(
        "--without", choices=["fence", "key"], nargs="+", default=[], help="remove a guard, so that the suite must fail"
    )
    parser.add_argument("--kinds", choices=KINDS, nargs="+", default=list(KINDS), metavar="KIND", help="only these")
    parser.add_argument(
        "--deploy",
        action=argparse.BooleanOptionalAction,
        help=f"start on release 1, then migrate and deploy (default: from {DEPLOY_FROM} faults, on Redis)",
    )
    parser.add_argument("--no-backlog", action="store_true", help="leave the workers some room")
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="a new folder to leave the logs and the data in")
    options = parser.parse_args()
    if options.faults < 1:
        parser.error("--faults must be at least 1")
    if options.keep and options.keep.exists():
        parser.error(f"{options.keep} exists already")
    if options.deploy and options.without:
        parser.error("--without cannot take a guard out of release 1, so it does not go with --deploy")
    if options.deploy is None:
        options.deploy = options.faults >= DEPLOY_FROM and options.broker == "redis" and not options.without
    return options


def main():
    options = parse()
    sys.stdout.reconfigure(line_buffering=True)
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))  # Unwind, so that nothing is left running or frozen.
    print(f"Seed {options.seed}")
    with ExitStack() as stack:
        folder = (options.keep or Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="chaos-")))).absolute()
        servers = stack.enter_context(Servers(folder, pooled=options.pgbouncer, broker=options.broker))
        servers.set_up_django()
        from tests.chaos.trial import Trial  # It imports models.

        return 1 if Trial(servers, folder, options).run() else 0


if __name__ == "__main__":
    sys.exit(main())
