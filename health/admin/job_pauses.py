"""Pausing and resuming a job, whose name is in the address."""

from collections.abc import Sequence
from typing import Any

from django import forms
from django.utils import timezone

from teei.health.admin.operations import ById
from teei.jobs import operations
from teei.jobs.admin.operation import Operation
from teei.jobs.admin.task_operations import MomentField
from teei.jobs.errors import Refused
from teei.jobs.reports import actions, bulks, search


class OnJob(ById):
    noun = "job"
    listing = "teei_health/parts/chosen_job.html"

    @classmethod
    def on(cls, ids: Sequence[str], data: Any) -> Operation:
        if len(ids) != 1 or not (ids[0] in search.job_names() or search.has_runs(ids[0])):
            raise Refused("There is no such job.")
        return cls(ids, data)

    def __init__(self, targets: Sequence[str], data: Any = None) -> None:
        super().__init__(targets, data)
        self.pauses = actions.pauses_of_job(targets[0])

    def describe(self, targets: Sequence[str]) -> str:
        return targets[0]


class PauseJob(OnJob):
    name, verb = "pause_job", "Pause"
    explanation = "Its enqueued runs wait, and the slots of all its periodic tasks are skipped. Manual runs pass."
    needs_reason = True

    origin = forms.ChoiceField(
        label="Which runs?",
        required=False,
        initial="",
        widget=forms.RadioSelect,
        choices=[("", "All"), ("enqueue", "Only enqueued runs"), ("schedule", "Only scheduled runs")],
    )
    until = MomentField(required=False)

    def __init__(self, targets: Sequence[str], data: Any = None) -> None:
        super().__init__(targets, data)
        self.fields["until"].read_in(timezone.get_current_timezone(), "Leave it empty to pause until someone resumes.")  # type: ignore[attr-defined]

    @property
    def count(self) -> str:
        return bulks.pause_would_hold(self.targets[0])

    def apply(self, target: str, **signature: Any) -> str:
        origin, until = self.cleaned_data["origin"], self.cleaned_data["until"]
        self.done = f"Paused {{}} {operations.ending(until)}."
        return operations.pause_job(target, origin=origin, until=until, **signature)


class ResumeJob(OnJob):
    name, verb, done = "resume_job", "Resume", "Resumed {}."
    explanation = "The runs that it held are sent. Slots that fell in the pause stay skipped unless you backfill them."

    def state_of(self, target: str) -> object:
        """A pause that somebody has made since is not this user's to end."""
        return [pause.pk for pause in self.pauses]

    def apply(self, target: str, **signature: Any) -> str:
        return operations.resume_job(target, **signature)
