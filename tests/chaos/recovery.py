"""How long each recovery took, from the moment of the fault to a stored timestamp."""

import math
from collections import defaultdict
from datetime import timedelta
from itertools import pairwise

from teei.jobs import db
from tests.chaos.series import BEATS, BOTH_SERVERS, WORKERS

LEASE = timedelta(seconds=10)


def measure(evidence, strikes):
    """Seconds, by (what recovered, whether no other fault stood in its way)."""
    times = defaultdict(list)
    for what, strike, began, ended, needs in (
        *_lost_attempts(evidence, strikes),
        *_takeovers(strikes),
        *_outages(evidence, strikes),
    ):
        others = [other for other in strikes if other is not strike and other.began < ended]
        times[what, not _hindered(others, began, needs)].append((ended - began).total_seconds())
    return times


def _hindered(others, began, needs):
    """Whether a server, a beat or every worker was hit meanwhile. Either of the first two can take a lease to mend."""
    hit = {role for other in others if other.ended > began - LEASE for role in other.fault.targets}
    down = {role for other in others if other.ended > began for role in other.fault.targets}
    return bool(hit & set(BOTH_SERVERS) & needs or down & set(BEATS) & needs or set(WORKERS) <= down & needs)


def _lost_attempts(evidence, strikes):
    for attempts in evidence.attempts_by_run().values():
        for lost, following in pairwise(attempts):
            causes = [s for s in strikes if s.victim == lost.worker and lost.started_at < s.began < lost.ended_at]
            if lost.outcome in ("lost", "interrupted") and causes:
                verb = {"kill": "killed", "freeze": "frozen", "stop": "stopped"}[causes[0].fault.kind.split("_")[0]]
                what = f"{'child' if causes[0].fault.kind.endswith('child') else 'worker'} {verb}, to the next attempt"
                yield what, causes[0], causes[0].began, following.started_at, {*BOTH_SERVERS, *BEATS, *WORKERS}


def _takeovers(strikes):
    for old, new in pairwise(db.rows("SELECT * FROM chaos_owner ORDER BY since")):
        causes = [s for s in strikes if s.victim and old["name"].endswith(s.victim) and s.began < new["since"]]
        if causes and (cause := causes[-1]).began > old["since"] and cause.ended > new["since"] - 2 * LEASE:
            verb = {"kill_beat": "killed", "freeze_beat": "frozen", "stop_beat": "stopped"}[cause.fault.kind]
            yield f"owner {verb}, to the takeover", cause, cause.began, new["since"], {"PostgreSQL", *BEATS}


def _outages(evidence, strikes):
    for strike in strikes:
        first = next((attempt for attempt in evidence.attempts if attempt.started_at > strike.ended), None)
        if not strike.victim and first:
            yield "server back, to the next claim", strike, strike.ended, first.started_at, {*BOTH_SERVERS, *WORKERS}


def table(times):
    yield f"{'Recovery, in seconds':36}{'no other fault in the way':>32}{'all':>32}"
    yield " " * 36 + f"{'n':>11}{'median':>7}{'90%':>7}{'max':>7}" * 2
    for what in sorted({what for what, _ in times}):
        yield f"{what:36}{_spread(times[what, True])}{_spread(times[what, True] + times[what, False])}"


def _spread(seconds):
    ranked = sorted(seconds)
    figures = [f"{ranked[math.ceil(share * len(ranked)) - 1]:.1f}" if ranked else "-" for share in (0.5, 0.9, 1)]
    return f"{len(ranked):>11}" + "".join(f"{figure:>7}" for figure in figures)
