"""One pass of the watchdog: look, decide, send, ping."""

import logging
import time
from datetime import timedelta
from functools import partial

from teei.health import conf
from teei.health.background import Background, in_thread
from teei.health.causes import Cause, Severity
from teei.health.checkup import LONGEST_LOOK, UNREADABLE, blinded_by, no_answer
from teei.health.verdicts import Assessment, Problem, assess
from teei.health.watchdog import channels, peers, sending, tracking
from teei.health.watchdog.blackout import Blackout
from teei.health.watchdog.channels import Channel
from teei.jobs import conf as jobs_conf
from teei.jobs.db.outage import Outage
from teei.jobs.outbox import fetch
from teei.jobs.reports import clamped_times, snapshot
from teei.jobs.reports.session import one_instant

logger = logging.getLogger("health")

LONGEST_SENDING = 60
PING_EVERY = 30


class Unusable(Exception):
    """The database cannot be read, or cannot be relied on to store an incident."""

    def __init__(self, problem: Problem) -> None:
        super().__init__(problem.reason)
        self.problem = problem


class Watchdog:
    def __init__(self, patience: timedelta) -> None:
        self._patience = patience
        self._background, self._blackout = Background(), Blackout()
        self._ping_outage, self._outage = Outage("reach HEALTH_PING_URL"), Outage("judge health")
        self._ping_at = 0.0

    def make_pass(self) -> None:
        """It starts the sending and does not wait for it. No error ends the process."""
        if jobs_conf.armed() == []:  # A preview has a copy of production's rows, and perhaps of its addresses.
            return
        look = in_thread(partial(self._look, peers.ask_all() if jobs_conf.armed() else []))
        try:
            assessment, busy = look.result(LONGEST_LOOK)
        except Exception as error:
            self._outage.failed(error, expected=isinstance(error, Unusable | TimeoutError))
            busy = set()
            if jobs_conf.armed():
                self._blackout.observe(_problem(error), self._patience)
        else:
            self._outage.ended()
            if _is_scheduling(assessment) and conf.ping_url() and time.monotonic() >= self._ping_at:
                self._background.start("ping", self._ping)
        for channel in channels.configured():
            if channel.id in busy or self._blackout.has_work(channel):
                self._background.start(channel.id, partial(self._send, channel))

    def finish(self, timeout: float = LONGEST_SENDING) -> None:
        self._background.wait(timeout)

    @clamped_times()
    def _look(self, ill_peers: list[Problem]) -> tuple[Assessment, set[str]]:
        try:
            # A recovery tells how its own periodic task now is, so no other may stand for one that has an incident.
            with one_instant():
                keys = list(tracking.own_incidents().filter(closed_at=None).values_list("key", flat=True))
            assessment = assess(snapshot.take(brief=True, keys=keys))
            for problem in assessment.problems:
                if (problem.cause, problem.severity) == (Cause.DATABASE, Severity.CRITICAL):
                    raise Unusable(problem)
            self._blackout.end()
            tracking.track(assessment, ill_peers, self._patience)
            self._blackout.remember()
            return assessment, sending.channels_with_work()
        except UNREADABLE as error:  # Finding the cause takes a query, which may hang as well.
            raise Unusable(blinded_by(error)) from error

    @clamped_times()
    def _send(self, channel: Channel) -> None:
        if self._blackout.is_on:
            self._blackout.send(channel)
        else:
            self._blackout.hand_over(channel)
            sending.send_stored(channel)

    def _ping(self) -> None:
        try:
            if not (reply := fetch("GET", conf.ping_url(), timeout=channels.TIMEOUT, max_bytes=0)).ok:
                raise OSError(str(reply))
        except (OSError, ValueError) as error:
            self._ping_outage.failed(error)
        else:
            self._ping_outage.ended()
            self._ping_at = time.monotonic() + PING_EVERY


def _problem(error: Exception) -> Problem:
    if isinstance(error, Unusable):
        return error.problem
    return no_answer() if isinstance(error, TimeoutError) else blinded_by(error)


def _is_scheduling(assessment: Assessment) -> bool:
    seen, behind = assessment.snapshot, any(p.cause == Cause.OWNER_BEHIND for p in assessment.problems)
    return bool(seen and seen.armed and seen.owner and not behind)
