"""How long each recovery among overlapping faults took, from the moment of the fault to a stored timestamp."""

from collections import defaultdict
from dataclasses import dataclass
from datetime import datetime, timedelta
from itertools import pairwise

from teei.jobs import db
from tests.chaos import harms
from tests.chaos.harms import LEASE, Strike
from tests.chaos.series import BOTH_SERVERS
from tests.chaos.spread import spread

VERBS = {"kill": "killed", "freeze": "frozen", "silence": "cut off", "strand": "cut off"}
RESENT = "SELECT run, fence, min(at) AS at FROM chaos_resend GROUP BY run, fence"
TAKEOVER, NEXT_ATTEMPT, NEXT_CLAIM = "the takeover", "the next attempt", "the next claim"
LONGEST = 4


@dataclass
class Recovery:
    what: str
    to: str
    cause: Strike
    began: datetime
    ended: datetime
    detail: str = ""

    @property
    def seconds(self):
        return (self.ended - self.began).total_seconds()

    def overlapping(self, strikes):
        return [s for s in strikes if s is not self.cause and s.began < self.ended and s.ended > self.began]

    def seconds_without_a_server(self, strikes):
        total, covered = timedelta(0), self.began
        for strike in self.overlapping(strikes):
            if set(strike.fault.targets) & set(BOTH_SERVERS) and (end := min(strike.ended, self.ended)) > covered:
                total, covered = total + end - max(covered, strike.began), end
        return total.total_seconds()


def measure(evidence, strikes):
    return [*_lost_attempts(evidence), *_new_owners(strikes), *_outages(evidence, strikes)]


def _verb(strike):
    return VERBS.get(strike.fault.kind.split("_")[0], "stopped")


def _lost_attempts(evidence):
    """A run is taken over once its attempt has been ended and it has been sent again."""
    resent = {(row["run"], row["fence"]): row["at"] for row in db.rows(RESENT)}
    jobs = {run.id: run.job for run in evidence.runs}
    for attempts in evidence.attempts_by_run().values():
        for lost, following in pairwise(attempts):
            if lost.outcome not in ("lost", "interrupted"):
                continue
            harm = harms.cause(lost, evidence.process_of(lost), evidence.harms)
            if harm and (cause := harm.strike):
                what = f"{'child' if cause.fault.kind.endswith('child') else 'worker'} {_verb(cause)}"
                sent_at = resent.get((lost.run_id, lost.fence + 1), following.started_at)
                after = (lost.ended_at - cause.began).total_seconds()
                detail = f" ({jobs.get(lost.run_id, lost.run_id)}, {lost.outcome} at {after:+.1f})"
                yield Recovery(what, TAKEOVER, cause, cause.began, sent_at, detail)
                yield Recovery(what, NEXT_ATTEMPT, cause, cause.began, following.started_at, detail)


def _new_owners(strikes):
    telling = [strike for strike in strikes if strike.victim and "broker" not in strike.fault.kind]
    for old, new in pairwise(db.rows("SELECT * FROM chaos_owner ORDER BY since")):
        causes = [s for s in telling if old["name"].endswith(s.victim) and old["since"] < s.began < new["since"]]
        if not causes or causes[-1].fault.kind == "end_sessions":
            continue
        cause = causes[-1]
        if _verb(cause) in ("killed", "stopped") or cause.ended > new["since"] - 2 * LEASE:
            yield Recovery(f"owner {_verb(cause)}", TAKEOVER, cause, cause.began, new["since"])


def _outages(evidence, strikes):
    for strike in (strike for strike in strikes if set(strike.fault.targets) & set(BOTH_SERVERS)):
        if first := next((attempt for attempt in evidence.attempts if attempt.started_at > strike.ended), None):
            yield Recovery("server back", NEXT_CLAIM, strike, strike.ended, first.started_at)


def table(recoveries, strikes):
    rows = defaultdict(list)
    for recovery in recoveries:
        rows[recovery.to != TAKEOVER, f"{recovery.what}, to {recovery.to}"].append(recovery)
    yield f"{'Recovery, in seconds':40}{'in all':>32}{'while both servers were up':>32}"
    yield " " * 40 + f"{'n':>11}{'median':>7}{'90%':>7}{'max':>7}" * 2
    for (_, title), found in sorted(rows.items()):
        whole = [each.seconds for each in found]
        up = [each.seconds - each.seconds_without_a_server(strikes) for each in found]
        yield f"{title:40}" + "".join("{:>11}{:>7}{:>7}{:>7}".format(*spread(each)) for each in (whole, up))


def longest(recoveries, strikes):
    """One for each fault, with the faults that overlapped it, in seconds from its start."""
    for to in (TAKEOVER, NEXT_ATTEMPT):
        ranked = sorted((each for each in recoveries if each.to == to), key=lambda each: each.seconds)
        by_fault = {each.cause: each for each in ranked}
        for each in sorted(by_fault.values(), key=lambda each: -each.seconds)[:LONGEST]:
            yield f"{each.seconds:.1f} s to {to}, from {each.began:%T} {each.cause.fault}{each.detail}"
            for other in each.overlapping(strikes):
                began, ended = ((moment - each.began).total_seconds() for moment in (other.began, other.ended))
                yield f"    {began:+6.1f} to {ended:+6.1f}  {other.fault}"
