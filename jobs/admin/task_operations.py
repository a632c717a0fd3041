"""Run, pause, resume, reset and backfill, each a form that calls `jobs.operations`."""

from collections.abc import Sequence
from datetime import datetime, tzinfo
from typing import Any, TypeAlias
from zoneinfo import ZoneInfo

from django import forms
from django.contrib import messages
from django.http import HttpRequest
from django.utils import timezone
from django_celery_beat.models import PeriodicTask, PeriodicTasks

from teei.jobs import operations
from teei.jobs.admin.operation import Operation
from teei.jobs.cli.common import moment
from teei.jobs.errors import Refused

#: A periodic task, or the name of a group.
Target: TypeAlias = PeriodicTask | str
MOST_TARGETS = 1000
NAMED, SLOTS_SHOWN = 5, 200


def label(target: Target) -> str:
    return f"the group {target}" if isinstance(target, str) else target.name


def _scope(target: Target) -> dict[str, Any]:
    return {"group": target} if isinstance(target, str) else {"task": target}


class MomentField(forms.CharField):
    """A time as the commands take it, with the browser's own picker."""

    widget = forms.TextInput({"type": "datetime-local"})
    zone: tzinfo

    def __init__(self, *, end_of_day: bool = False, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.end_of_day = end_of_day

    def read_in(self, zone: tzinfo, advice: str = "") -> None:
        self.zone, self.help_text = zone, f"In {zone}. {advice}"

    def clean(self, value: Any) -> datetime | None:
        text = super().clean(value)
        try:
            return moment(text, self.zone, end_of_day=self.end_of_day) if text else None
        except Refused as refusal:
            raise forms.ValidationError(str(refusal)) from refusal


class OnTasks(Operation):
    noun = "task"
    listing = "teei_jobs/chosen_tasks.html"
    #: As in the admin's `has_operate_permission`.
    needs = "operate"

    def __init__(self, targets: Sequence[Target], data: Any = None) -> None:
        if len(targets) > MOST_TARGETS:
            raise Refused(f"Select {MOST_TARGETS:,} tasks at most. A group can be paused as a whole.")
        super().__init__(targets, data)
        if any(isinstance(target, str) for target in targets):
            self.noun = "group"

    @property
    def names(self) -> list[str]:
        return [label(target) for target in self.targets]

    def describe(self, targets: Sequence[Target]) -> str:
        return ", ".join(map(label, targets)) if len(targets) <= NAMED else super().describe(targets)


class RunNow(OnTasks):
    verb, done = "Run", "Queued a run of {}."
    explanation = "A manual run waits its turn like any other. It does not move the schedule or count towards health."

    def apply(self, target: PeriodicTask, **signature: Any) -> None:
        self.run_id = operations.run_now(target, **signature)


class Pause(OnTasks):
    verb = "Pause"
    explanation = (
        "Slots are recorded as skipped, and runs that have not started wait. An attempt under way finishes. "
        "A pause that lasts longer than this one stays as it is."
    )
    needs_reason = True

    until = MomentField(required=False)

    def __init__(self, targets: Sequence[Target], data: Any = None) -> None:
        super().__init__(targets, data)
        self.fields["until"].read_in(timezone.get_current_timezone(), "Leave it empty to pause until someone resumes.")  # type: ignore[attr-defined]

    def apply(self, target: Target, **signature: Any) -> str:
        until = self.cleaned_data["until"]
        self.done = f"Paused {{}} {operations.ending(until)}."
        return operations.pause(**_scope(target), until=until, **signature)


class Resume(OnTasks):
    verb, done = "Resume", "Resumed {}."
    explanation = "The next run is the next slot. Slots that fell in the pause stay skipped unless you backfill them."

    def apply(self, target: Target, **signature: Any) -> str:
        return operations.resume(**_scope(target), **signature)


class Reset(OnTasks):
    verb, done = "Reset", "Reset {} to what is pinned."
    explanation = "Every override is dropped, and the row follows its entry in CELERY_BEAT_SCHEDULE again."
    needs = "change"

    def apply(self, target: PeriodicTask, **signature: Any) -> None:
        operations.reset_to_pinned(target, **signature)
        PeriodicTasks.update_changed()


class Backfill(OnTasks):
    """Nothing is queued until the same range has been shown as a dry run."""

    verb = "Backfill"
    explanation = "Past slots run oldest first, one at a time. Those that succeeded or are under way are left out."
    template = "teei_jobs/backfill.html"
    needs_reason = True

    start = MomentField(label="From")
    end = MomentField(label="To", end_of_day=True)

    def __init__(self, targets: Sequence[Any], data: Any = None) -> None:
        super().__init__(targets, data)
        (self.task,) = targets
        self.zone = ZoneInfo(operations.draft_now(self.task).zone)
        self.dry_run: dict[str, Any] = {}
        for name in ("start", "end"):
            self.fields[name].read_in(self.zone, "A slot at this time is included.")  # type: ignore[attr-defined]

    def perform(self, request: HttpRequest) -> bool:
        start, end = self.cleaned_data["start"], self.cleaned_data["end"]
        asked = {**self.signature(request), "force": "force" in self.data}
        shown = f"{start.isoformat()}/{end.isoformat()}"
        try:
            found = operations.backfill(self.task, start, end, dry_run=True, **asked)
            large = len(found.slots) > operations.LARGE_BACKFILL
            if self.data.get("_apply") == shown and (asked["force"] or not large):
                queued = operations.backfill(self.task, start, end, **asked)
                messages.success(request, f"Queued {len(queued.slots):,} run(s) of {self.task.name}.")
                return True
        except Refused as refusal:
            self.add_error(None, str(refusal))
            return False
        if self.data.get("_apply") == shown:
            self.add_error(None, f"That is more than {operations.LARGE_BACKFILL} runs. Tick the box to confirm.")
        slots = [slot.astimezone(self.zone) for slot in found.slots[:SLOTS_SHOWN]]
        more = len(found.slots) - len(slots)
        self.dry_run = {"found": found, "slots": slots, "more": more, "large": large, "range": shown}
        return False


OPERATIONS: dict[str, type[OnTasks]] = {
    "run": RunNow,
    "pause": Pause,
    "resume": Resume,
    "reset": Reset,
    "backfill": Backfill,
}
