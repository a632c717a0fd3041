"""What an operator can do on the dashboard, to the tasks, runs or incidents whose ids are in the address."""

from collections.abc import Sequence
from datetime import datetime, timedelta
from functools import cached_property
from typing import Any

from django import forms
from django.core.exceptions import ValidationError
from django.db.models import QuerySet
from django_celery_beat.models import PeriodicTask

from teei.health import incidents
from teei.health.models import Incident
from teei.health.templatetags.teei_health import stamp
from teei.jobs import conf, db, operations
from teei.jobs.admin import task_operations
from teei.jobs.admin.operation import Operation
from teei.jobs.errors import Refused
from teei.jobs.reports import RunOutcome, history, live

MOST_TARGETS = 100
MAY_BE_DONE = "An uncertain run may already have done its outside work. Check that it has not."


def finding_field() -> forms.Field:
    return forms.ChoiceField(
        label="Did the uncertain work happen?",
        widget=forms.RadioSelect,
        choices=[("succeeded", "Yes: record it as succeeded"), ("failed", "No: record it as failed")],
    )


class ById(Operation):
    #: In its address.
    name: str
    permission = "teei_jobs.operate_run"

    @classmethod
    def candidates(cls) -> QuerySet[Any]:
        raise NotImplementedError

    @classmethod
    def on(cls, ids: Sequence[str], data: Any) -> Operation:
        if not 0 < len(ids) <= MOST_TARGETS:
            raise Refused(f"Select from 1 to {MOST_TARGETS} {cls.noun}s first.")
        try:
            targets = list(cls.candidates().filter(pk__in=[each.strip() for each in ids]))
        except (ValidationError, ValueError):
            targets = []
        if not targets:
            raise Refused(f"There is no such {cls.noun}. It may have been pruned or deleted.")
        return cls(targets, data)


class RunNow(ById, task_operations.RunNow):
    name = "run"

    @classmethod
    def candidates(cls) -> QuerySet[PeriodicTask]:
        return PeriodicTask.objects.using(conf.database()).only("name")

    def apply(self, target: PeriodicTask, **signature: Any) -> None:
        super().apply(target, **signature)
        self.destination = ("teei_jobs_run_change", self.run_id)


class OnRuns(ById):
    noun = "run"
    listing = "teei_health/parts/chosen_runs.html"

    @classmethod
    def candidates(cls) -> QuerySet[Any]:
        return history.runs().order_by("slot")

    def __init__(self, targets: Sequence[Any], data: Any = None) -> None:
        super().__init__(targets, data)
        history.add_attempts(targets)

    def state_of(self, target: Any) -> object:
        """A run that only goes from waiting to running is still the run that was meant."""
        return target.outcome, target.unsettled, target.ended_at and target.ended_at.timestamp()

    @property
    def any_uncertain(self) -> bool:
        return any(run.outcome == RunOutcome.UNCERTAIN for run in self.targets)


class Retry(OnRuns):
    name, verb, done = "retry", "Retry", "Queued {} again."
    explanation = (
        "A run that ended gets a fresh set of attempts, and one that is backing off goes at once. "
        "Effects that it has committed under a key are not repeated."
    )

    @property
    def caution(self) -> str:
        return MAY_BE_DONE * self.any_uncertain

    def apply(self, target: Any, **signature: Any) -> str:
        operations.retry(target.pk, **signature)
        held = live.held_by_pause(target.pk)
        return held and f"Queued a run of {target.name} again. {held}"


class Cancel(OnRuns):
    name, verb, done = "cancel", "Cancel", "Cancelled {}."
    explanation = (
        "A cancelled run commits nothing more, and its code is interrupted where the worker's pool allows. "
        "What it has committed stays, and it can be retried later."
    )

    def apply(self, target: Any, **signature: Any) -> None:
        operations.cancel(target.pk, **signature)


class Stop(OnRuns):
    name, verb, done = "stop", "Stop", "Asked {} to stop."
    explanation = (
        "What the run and its children have in flight may commit, and they start nothing new. "
        "They then end as cancelled, and a retry goes on from there."
    )

    def apply(self, target: Any, **signature: Any) -> None:
        operations.stop(target.pk, **signature)


class Settle(OnRuns):
    name, verb, done = "settle", "Settle", "Settled {}."
    explanation = "Settling says that a run has been dealt with. Nothing runs, and health stops asking about it."

    finding = finding_field()

    def __init__(self, targets: Sequence[Any], data: Any = None) -> None:
        super().__init__(targets, data)
        if not self.any_uncertain:
            del self.fields["finding"]

    def apply(self, target: Any, **signature: Any) -> None:
        succeeded = target.outcome == RunOutcome.UNCERTAIN and self.cleaned_data["finding"] == "succeeded"
        operations.settle(target.pk, succeeded=succeeded, **signature)


class OnIncidents(ById):
    noun = "incident"
    listing = "teei_health/parts/chosen_incidents.html"
    permission = "teei_health.handle_incident"

    @classmethod
    def candidates(cls) -> QuerySet[Incident]:
        return Incident.here()

    @cached_property
    def now(self) -> datetime:
        return db.now()

    def state_of(self, target: Incident) -> object:
        """Whoever was shown a warning, or one periodic task, has not chosen to stop hearing of something worse."""
        return target.severity, target.key

    def describe(self, targets: Sequence[Incident]) -> str:
        return repr(targets[0].name) if len(targets) == 1 else super().describe(targets)


class Acknowledge(OnIncidents):
    name, verb, done = "acknowledge", "Acknowledge", "Acknowledged {}. Reminders have stopped."
    explanation = (
        "Reminders stop, unless it spreads from one periodic task to others. "
        "An alert is still sent if it gets worse, and when it recovers."
    )

    def apply(self, target: Incident, **signature: Any) -> str:
        return incidents.acknowledge(target.pk, **signature)


class Silence(OnIncidents):
    name, verb = "silence", "Silence"
    explanation = (
        "No new alert about it is sent for that long, even if it gets worse, or recovers and comes back. "
        "The overview shows the silence until then."
    )

    hours = forms.TypedChoiceField(
        label="For how long?",
        coerce=int,
        initial=1,
        widget=forms.RadioSelect,
        choices=[(1, "1 hour"), (8, "8 hours"), (24, "1 day"), (72, "3 days"), (168, "1 week")],
    )

    def apply(self, target: Incident, **signature: Any) -> str:
        until = self.now + timedelta(hours=self.cleaned_data["hours"])
        self.done = f"Silenced {{}} until {stamp(until)}."
        return incidents.silence(target.pk, until=until, **signature)


class Unsilence(OnIncidents):
    name, verb, done = "unsilence", "Unsilence", "Unsilenced {}."
    explanation = "Alerts about it are sent again, also if it has recovered and comes back."

    def state_of(self, target: Incident) -> object:
        """A silence that somebody has set since is not the one that was meant."""
        holder = incidents.holder_of_silence(target)
        return holder.silenced_by, holder.silenced_until and holder.silenced_until.timestamp()

    def require_as_shown(self, target: Incident) -> None:
        if incidents.holder_of_silence(target).is_silenced(self.now):  # Else there is a plainer thing to say.
            super().require_as_shown(target)

    def apply(self, target: Incident, **signature: Any) -> str:
        return incidents.unsilence(target.pk, **signature)
