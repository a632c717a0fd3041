"""What an operator can do here. Each is a form that says what will happen, then calls the function that logs it."""

from collections.abc import Sequence
from datetime import timedelta
from typing import Any

from django import forms
from django.contrib import messages
from django.core.exceptions import ValidationError
from django.db.models import QuerySet
from django.http import HttpRequest
from django_celery_beat.models import PeriodicTask

from teei.health import incidents
from teei.health.models import Incident
from teei.jobs import conf, db, operations
from teei.jobs.errors import Refused
from teei.jobs.reports import RunOutcome, history

MOST_TARGETS = 100


class Operation(forms.Form):
    name: str
    verb: str
    done: str
    noun: str
    explanation: str
    permission = "teei_jobs.operate_run"
    #: The name and the arguments of the page to go to afterwards, if not back.
    destination: tuple[Any, ...] = ()

    why = forms.CharField(required=False, max_length=1000, help_text="Optional. It is logged with your name.")

    def __init__(self, ids: Sequence[str], data: Any = None) -> None:
        super().__init__(data)
        if not 0 < len(ids) <= MOST_TARGETS:
            raise Refused(f"Select from 1 to {MOST_TARGETS} {self.noun}s first.")
        try:
            self.targets = list(self.candidates().filter(pk__in=[each.strip() for each in ids]))
        except (ValidationError, ValueError):
            self.targets = []
        if not self.targets:
            raise Refused(f"There is no such {self.noun}. It may have been pruned or deleted.")
        self.order_fields([name for name in self.fields if name != "why"])

    def candidates(self) -> QuerySet[Any]:
        raise NotImplementedError

    def apply(self, target: Any, **signature: Any) -> None:
        raise NotImplementedError

    @property
    def title(self) -> str:
        return f"{self.verb} {self._count(len(self.targets))}?"

    def perform(self, request: HttpRequest) -> bool:
        """Whether anything was done. One refusal does not stop the other targets."""
        refusals = []
        for target in self.targets:
            try:
                self.apply(target, who=request.user.get_username(), why=self.cleaned_data["why"])
            except Refused as refusal:
                refusals.append(str(refusal))
        reasons = list(dict.fromkeys(refusals))
        if len(refusals) == len(self.targets):
            self.add_error(None, ValidationError(reasons))
            return False
        messages.success(request, self.done.format(self._count(len(self.targets) - len(refusals))))
        for reason in reasons:
            messages.warning(request, f"Left {refusals.count(reason)} alone. {reason}")
        return True

    def _count(self, number: int) -> str:
        return f"the {self.noun}" if len(self.targets) == 1 else f"{number} {self.noun}{'s' * (number != 1)}"


class RunNow(Operation):
    name, verb, done, noun = "run", "Run", "Queued a run of {}.", "periodic task"
    explanation = "A manual run waits its turn like any other. It does not move the schedule, or change the verdict."

    def candidates(self) -> QuerySet[PeriodicTask]:
        return PeriodicTask.objects.using(conf.database()).only("name")

    def apply(self, target: PeriodicTask, **signature: Any) -> None:
        self.destination = ("teei_jobs_run_change", operations.run_now(target, **signature))


class OnRuns(Operation):
    noun = "run"

    def candidates(self) -> QuerySet[Any]:
        return history.runs().order_by("slot")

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
        return "An uncertain run may already have done its outside work. Check that it has not." * self.any_uncertain

    def apply(self, target: Any, **signature: Any) -> None:
        operations.retry(target.pk, **signature)


class Cancel(OnRuns):
    name, verb, done = "cancel", "Cancel", "Cancelled {}."
    explanation = "A cancelled run commits nothing more. What it has committed stays, and it can be retried later."

    def apply(self, target: Any, **signature: Any) -> None:
        operations.cancel(target.pk, **signature)


class Settle(OnRuns):
    name, verb, done = "settle", "Settle", "Settled {}."
    explanation = "Settling says that a run has been dealt with. Nothing runs, and health stops asking about it."

    finding = forms.ChoiceField(
        label="Did the uncertain work happen?",
        widget=forms.RadioSelect,
        choices=[("succeeded", "Yes: record it as succeeded"), ("failed", "No: record it as failed")],
    )

    def __init__(self, ids: Sequence[str], data: Any = None) -> None:
        super().__init__(ids, data)
        if not self.any_uncertain:
            del self.fields["finding"]

    def apply(self, target: Any, **signature: Any) -> None:
        succeeded = target.outcome == RunOutcome.UNCERTAIN and self.cleaned_data["finding"] == "succeeded"
        operations.settle(target.pk, succeeded=succeeded, **signature)


class OnIncidents(Operation):
    noun = "incident"
    permission = "teei_health.handle_incident"

    def candidates(self) -> QuerySet[Incident]:
        return Incident.here()


class Acknowledge(OnIncidents):
    name, verb, done = "acknowledge", "Acknowledge", "Acknowledged {}."
    explanation = "Reminders stop. An alert is still sent if it gets worse, and when it recovers."

    def apply(self, target: Incident, **signature: Any) -> None:
        incidents.acknowledge(target.pk, **signature)


class Silence(OnIncidents):
    name, verb, done = "silence", "Silence", "Silenced {}."
    explanation = "No alert about it is sent for that long, even if it gets worse, or recovers and comes back."

    hours = forms.TypedChoiceField(
        label="For how long?",
        coerce=int,
        initial=1,
        widget=forms.RadioSelect,
        choices=[(1, "1 hour"), (8, "8 hours"), (24, "1 day"), (72, "3 days"), (168, "1 week")],
    )

    def apply(self, target: Incident, **signature: Any) -> None:
        incidents.silence(target.pk, until=db.now() + timedelta(hours=self.cleaned_data["hours"]), **signature)


class Unsilence(OnIncidents):
    name, verb, done = "unsilence", "Unsilence", "Unsilenced {}."
    explanation = "Alerts about it are sent again."

    def apply(self, target: Incident, **signature: Any) -> None:
        incidents.unsilence(target.pk, **signature)
