"""Keeps the incidents in step with the problems. An incident and its alerts commit together, before any is sent."""

from collections.abc import Sequence
from datetime import datetime, timedelta

from django.db.models import QuerySet

from teei.health.causes import Cause
from teei.health.models import Alert, Incident, Watch
from teei.health.verdicts import Assessment, Problem
from teei.health.watchdog import alerting
from teei.jobs import conf, db

#: A problem that has ended this recently is flapping. For each such time, it must stay away for `CALM` to be over.
FLAPPING, CALM = timedelta(hours=1), timedelta(minutes=5)
#: How long jobs have to catch up after an outage, before their lateness is an incident of its own.
AFTERMATH = timedelta(seconds=60)
KEPT_FOR = timedelta(days=90)

#: A run needs each of these in turn, so a fault in one hides whatever is wrong further on.
CHAIN = (
    (Cause.NO_OWNER, Cause.OWNER_BEHIND),
    (Cause.BROKER_DOWN,),
    (Cause.NO_WORKER, Cause.DEPLOYMENT_SILENT),
    (Cause.WORKERS_BUSY, Cause.LANE_FULL, Cause.ARMED_UNEVENLY),
    (Cause.BACKLOG, Cause.ALWAYS_LATE),
)
PLACE: dict[str, int] = {cause: place for place, causes in enumerate(CHAIN) for cause in causes}
OUTAGES = [cause for causes in CHAIN[:3] for cause in causes]

# A watchdog that freezes with the lock must not stop its twin.
LET_GO = "SET LOCAL idle_in_transaction_session_timeout = '10s'; SET LOCAL lock_timeout = '15s'"


def own_incidents() -> QuerySet[Incident]:
    """Where JOBS_ARMED was never set, the database may be a copy, and the incidents in it somebody else's."""
    return Incident.here() if conf.armed() else Incident.here().filter(cause=Cause.NEVER_ARMED)


def track(assessment: Assessment, peers: Sequence[Problem], patience: timedelta) -> None:
    assert assessment.snapshot
    now = assessment.snapshot.now
    Watch.objects.bulk_create([Watch(deployment=conf.deployment())], ignore_conflicts=True)
    with db.atomic():
        db.rows(LET_GO)
        watch = Watch.objects.select_for_update().get(pk=conf.deployment())
        if watch.last_pass and now < watch.last_pass < now + Watch.ALIVE_FOR:  # Its twin has acted on a later snapshot.
            return
        Tracker(assessment, [*assessment.concerns(), *peers], now, patience).follow()
        own_incidents().filter(closed_at__lt=now - KEPT_FOR).delete()
        watch.last_pass = now
        watch.save()


class Tracker:
    def __init__(self, assessment: Assessment, problems: list[Problem], now: datetime, patience: timedelta) -> None:
        self._assessment, self._now, self._patience = assessment, now, patience
        self._open = {i.key: i for i in own_incidents().filter(closed_at=None).select_for_update(no_key=True)}
        self._problems = {p.key: p for p in problems if not p.quiet or self._is_announced(p.key)}

    def follow(self) -> None:
        new = {key: problem for key, problem in self._problems.items() if key not in self._open}
        for key, incident in self._open.items():
            before = dict(vars(incident))
            if problem := self._problems.get(key):
                alerts = alerting.observe(incident, problem, self._now, self._patience)
            else:
                alerts = self._let_end(incident, new)
            if vars(incident) != before:
                self._store(incident, alerts)
        for problem in new.values():
            incident = self._begin(problem)
            self._store(incident, alerting.observe(incident, problem, self._now, self._patience))

    def _begin(self, problem: Problem) -> Incident:
        incident = alerting.new_incident(problem, self._now)
        if (last := Incident.here().filter(key=problem.key).first()) and last.is_silenced(self._now):
            incident.silenced_until, incident.silenced_by = last.silenced_until, last.silenced_by
        return incident

    def _let_end(self, incident: Incident, new: dict[str, Problem]) -> list[Alert]:
        """Its problem was not seen. Takes out of `new` what is only its aftermath."""
        if incident.alerted_at and self._is_hidden(incident):
            return []
        incident.clear_since = incident.clear_since or self._now
        clear_for = self._now - incident.clear_since
        if clear_for < AFTERMATH and (aftermath := [p for p in new.values() if _follows(incident, p)]):
            for problem in aftermath:
                del new[problem.key]
            return []
        if clear_for < self._calm(incident):
            return []
        verdict = self._assessment.verdict(incident.key)
        return alerting.close(incident, self._now, verdict.reason if verdict else "")

    def _is_hidden(self, incident: Incident) -> bool:
        place = PLACE.get(incident.cause, len(CHAIN))
        return any(
            not problem.quiet
            and PLACE.get(problem.cause, place) < place
            and not set(problem.affected).isdisjoint(incident.affected)
            for problem in self._assessment.problems
        )

    def _calm(self, incident: Incident) -> timedelta:
        if not incident.alerted_at:  # So that a problem which keeps coming back for a moment adds up.
            return self._patience
        earlier = Incident.here().filter(key=incident.key, closed_at__gt=incident.opened_at - FLAPPING)
        return CALM * earlier.count()

    def _is_announced(self, key: str) -> bool:
        return key in self._open and self._open[key].alerted_at is not None

    def _store(self, incident: Incident, alerts: list[Alert]) -> None:
        if incident.closed_at and not (incident.alerted_at or incident.silenced_until or incident.acknowledged_at):
            incident.delete()
            return
        incident.save()
        for alert in alerts:
            alert.incident_id = incident.pk
        Alert.objects.bulk_create(alerts)


def _follows(outage: Incident, problem: Problem) -> bool:
    return (
        outage.alerted_at is not None
        and outage.cause in OUTAGES
        and PLACE.get(problem.cause, -1) >= PLACE[outage.cause]
        and not set(problem.affected).isdisjoint(outage.affected)
    )
