"""Keeps the incidents in step with the problems. An incident and its alerts commit together, before any is sent."""

from collections import defaultdict
from collections.abc import Sequence
from datetime import datetime, timedelta
from functools import cached_property
from itertools import islice

from django.db.models import QuerySet

from teei.health import grouping
from teei.health.causes import Cause, Severity, State
from teei.health.models import Alert, Incident, Watch
from teei.health.verdicts import Assessment, Problem, Verdict
from teei.health.watchdog import alerting, channels
from teei.health.watchdog.matching import Match, match
from teei.health.wording import listed
from teei.jobs import conf, db

#: A problem that has ended this recently is flapping. For each such time, it must stay away for `CALM` to be over.
FLAPPING, CALM = timedelta(hours=1), timedelta(minutes=5)
#: How long jobs have to catch up after an outage, before their lateness is an incident of its own.
AFTERMATH = timedelta(seconds=60)
KEPT_FOR = timedelta(days=90)
#: The most incidents that one pass opens, so that it ends in time. The next pass opens more.
MOST_NEW = 1000

#: A run needs each of these in turn, so a fault in one hides whatever is wrong further on.
CHAIN = (
    (Cause.NO_OWNER, Cause.OWNER_BEHIND),
    (Cause.BROKER_DOWN,),
    (Cause.NO_WORKER, Cause.DEPLOYMENT_SILENT),
    (Cause.WORKERS_BUSY, Cause.LANE_FULL, Cause.LANE_AT_LIMIT, Cause.ARMED_UNEVENLY),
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
        if watch.latest and now < watch.latest < now + Watch.ALIVE_FOR:  # Its twin has acted on a later snapshot.
            return
        Tracker(assessment, [*assessment.concerns(), *peers], now, patience).follow()
        own_incidents().filter(closed_at__lt=now - KEPT_FOR).delete()
        Alert.objects.filter(incident=None, deployment=conf.deployment(), created_at__lt=now - KEPT_FOR).delete()
        watch.record_pass(now, {channel.id: channel.label for channel in channels.configured()})


class Tracker:
    def __init__(self, assessment: Assessment, problems: list[Problem], now: datetime, patience: timedelta) -> None:
        self._assessment, self._problems, self._now, self._patience = assessment, problems, now, patience
        self._open = {i.key: i for i in own_incidents().filter(closed_at=None).select_for_update(no_key=True)}
        self._alerts: list[Alert] = []

    def follow(self) -> None:
        before = {incident.pk: dict(vars(incident)) for incident in self._open.values()}
        matches = match(self._problems, self._open, self._now)
        new = {each.problem.key: each for each in matches if not each.incident}
        seen = {incident.pk for each in matches for incident in (each.incident, *each.merged) if incident}
        for incident in self._open.values():
            if incident.pk not in seen:
                self._queue(incident, self._let_end(incident, new))
        for each in islice(new.values(), MOST_NEW):
            each.incident = self._begin(each.problem)
        going_on = [(each.incident, each) for each in matches if each.incident]
        for incident, each in going_on:
            self._carry_on(incident, each)
        self._store([incident for incident in self._open.values() if vars(incident) != before[incident.pk]])
        self._store([each.incident for each in new.values() if each.incident])
        for incident, each in going_on:
            self._merge(each.merged, into=incident)
        Alert.objects.bulk_create(self._alerts)

    def _begin(self, problem: Problem) -> Incident:
        """A periodic task that goes in and out of a shared incident gets its own incident back, not a new one."""
        incident = Incident.objects.get(pk=pk) if (pk := self._lately_merged.get(problem.key)) else None
        if incident and incident.key_in_alerts not in self._alert_keys:
            incident.closed_at = incident.merged_into = None
            if incident.alerted_at:
                self._alert_keys.add(incident.key_in_alerts)
        else:
            incident = alerting.new_incident(problem, self._now)
        self._keep_silence(incident, problem)
        return incident

    def _carry_on(self, incident: Incident, found: Match) -> None:
        problem = found.problem
        if found.has_spread and not incident.shared_key:  # What was acknowledged was the trouble of one task.
            incident.acknowledged_at, incident.acknowledged_by = None, ""
        if incident.key != problem.key:
            incident.alert_key, incident.key = incident.key_in_alerts, problem.key
            alerting.describe(incident, problem)
            self._keep_silence(incident, problem)
        if problem.members:
            incident.shared_key = problem.key
        elif incident.shared_key != problem.shared_key:
            incident.shared_key = ""
        if not incident.alerted_at:  # A receiver may pair each recovery with its alert by the key.
            is_taken = problem.key in self._alert_keys
            incident.alert_key = f"{problem.key}:{self._now.timestamp():.0f}" if is_taken else ""
        for merged in found.heard:  # What was said of a part need not be said again of the whole.
            if Severity(merged.announced).rank > Severity(incident.announced).rank:
                incident.alert_key = incident.alert_key if incident.alerted_at else merged.key_in_alerts
                incident.announced, incident.alerted_at = merged.announced, merged.alerted_at
        self._queue(incident, alerting.observe(incident, problem, self._now, self._patience))

    def _keep_silence(self, incident: Incident, problem: Problem) -> None:
        silence = self._silences.get(problem.key) or self._silences.get(problem.shared_key)
        if silence and not incident.is_silenced(self._now):
            incident.silenced_until, incident.silenced_by = silence.silenced_until, silence.silenced_by
            incident.shared_key = incident.shared_key or silence.shared_key
            incident.notes = incident.notes + [note for note in silence.notes if note["verb"] == "silence"][-1:]

    def _let_end(self, incident: Incident, new: dict[str, Match]) -> list[Alert]:
        """Its problem was not seen. Takes out of `new` what is only its aftermath."""
        if incident.alerted_at and self._is_hidden(incident):
            return []
        incident.clear_since = incident.clear_since or self._now
        clear_for = self._now - incident.clear_since
        catching_up = clear_for < AFTERMATH and incident.alerted_at and incident.cause in OUTAGES
        if catching_up and (aftermath := [key for key, each in new.items() if _follows(incident, each.problem)]):
            for key in aftermath:
                del new[key]
            return []
        if clear_for < self._calm(incident):
            return []
        return alerting.close(incident, self._now, self._now_true(incident))

    def _now_true(self, incident: Incident) -> str:
        if not incident.key.startswith(grouping.PREFIX):
            return self._verdicts[incident.key].reason if incident.key in self._verdicts else ""
        named = {words: [n for n in incident.affected if n in names] for words, names in self._not_well.items()}
        return " ".join(words.format(listed(names)) for words, names in named.items() if names)

    def _is_hidden(self, incident: Incident) -> bool:
        place = PLACE.get(incident.cause, len(CHAIN))
        return any(earlier < place and not held_up.isdisjoint(incident.affected) for earlier, held_up in self._faults)

    def _calm(self, incident: Incident) -> timedelta:
        if not incident.alerted_at:  # So that a problem which keeps coming back for a moment adds up.
            return self._patience
        earlier = incident.of_this_problem().filter(closed_at__gt=incident.opened_at - FLAPPING, merged_into=None)
        return CALM * earlier.count()

    def _queue(self, incident: Incident, alerts: list[Alert]) -> None:
        for alert in alerts:
            alert.incident = incident
        self._alerts += alerts

    def _store(self, incidents: list[Incident]) -> None:
        new = [incident for incident in incidents if not incident.pk]
        for incident in incidents:
            if incident.closed_at and not _is_worth_keeping(incident):
                incident.delete()
            elif incident.pk:
                incident.save()
        Incident.objects.bulk_create(new)

    def _merge(self, parts: list[Incident], into: Incident) -> None:
        if parts:
            Incident.objects.filter(pk__in=[part.pk for part in parts if not _is_worth_keeping(part)]).delete()
            kept = Incident.objects.filter(pk__in=[part.pk for part in parts])
            kept.update(closed_at=self._now, clear_since=None, merged_into=into)

    # Each of these is worked out once in a pass, if it is needed.

    @cached_property
    def _silences(self) -> dict[str, Incident]:
        return {key: each for each in Incident.silences(self._now) for key in (each.key, each.shared_key) if key}

    @cached_property
    def _lately_merged(self) -> dict[str, int]:
        merged = Incident.here().filter(merged_into__in=self._open.values(), closed_at__gt=self._now - FLAPPING)
        return dict(merged.exclude(key__in=self._open).reverse().values_list("key", "pk"))

    @cached_property
    def _alert_keys(self) -> set[str]:
        return {each.key_in_alerts for each in self._open.values() if each.alerted_at and not each.closed_at}

    @cached_property
    def _verdicts(self) -> dict[str, Verdict]:
        return {verdict.subject.key: verdict for verdict in self._assessment.verdicts}

    @cached_property
    def _not_well(self) -> dict[str, set[str]]:
        """Those of whom "recovered" would say too much, by what to say of them."""
        found: dict[str, set[str]] = defaultdict(set)
        for verdict in self._assessment.verdicts:
            if verdict.severity != Severity.OK:
                found["Something else is now wrong with {}."].update(verdict.subject.names)
            elif verdict.state in (State.PAUSED, State.DISARMED):
                found["Paused, disabled or disarmed, and so not known to be mended: {}."].update(verdict.subject.names)
        return found

    @cached_property
    def _faults(self) -> list[tuple[int, set[str]]]:
        """The place in the chain of each fault there, and whom it holds up."""
        faults = [p for p in self._assessment.problems if p.cause in PLACE and not (p.quiet or p.members)]
        return [(PLACE[fault.cause], set(fault.affected)) for fault in faults]


def _is_worth_keeping(incident: Incident) -> bool:
    return bool(incident.alerted_at or incident.silenced_until or incident.acknowledged_at or incident.notes)


def _follows(outage: Incident, problem: Problem) -> bool:
    held_up_more_than_it_names = len(outage.affected) >= Incident.MOST_AFFECTED
    return PLACE.get(problem.cause, -1) >= PLACE[outage.cause] and (
        held_up_more_than_it_names or not set(problem.affected).isdisjoint(outage.affected)
    )
