"""Run, pause, resume, reset and backfill, each a form that calls `jobs.operations`."""

from collections.abc import Sequence
from datetime import datetime, tzinfo
from functools import cached_property
from typing import Any, TypeAlias
from zoneinfo import ZoneInfo

from django import forms
from django.contrib import messages
from django.http import HttpRequest
from django.utils import timezone
from django_celery_beat.models import PeriodicTask, PeriodicTasks

from teei.jobs import conf, db, operations
from teei.jobs.admin import edits
from teei.jobs.admin.operation import Operation
from teei.jobs.cli.common import moment
from teei.jobs.errors import Refused
from teei.jobs.operations.backfilling import Outdated
from teei.jobs.reports.status import Restraints
from teei.jobs.reports.tasks import RowStatus, statuses
from teei.jobs.reports.wording import describe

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
        self._now = db.now()
        if any(isinstance(target, str) for target in targets):
            self.noun = "group"

    @cached_property
    def statuses(self) -> dict[int, RowStatus]:
        ids = [target.pk for target in self.targets if not isinstance(target, str)]
        return {task.row.id: task for task in statuses(self._now, ids)}

    @cached_property
    def _restraints(self) -> Restraints:
        return Restraints(self._now)

    def pause_of(self, target: Target) -> Any:
        """Its own."""
        if isinstance(target, str):
            return self._restraints.pauses.get(conf.tidy(target))
        status = self.statuses.get(target.pk)
        return status and status.cursor.pk and self._restraints.pauses.get(status.cursor.pk)

    def detail(self, target: Any) -> str:
        """What the page says of a target, beside its name."""
        return ""

    @cached_property
    def details(self) -> list[tuple[str, str]]:
        return [(label(target), detail) for target in self.targets if (detail := self.detail(target))]

    @property
    def names(self) -> list[str]:
        return [label(target) for target in self.targets]

    def describe(self, targets: Sequence[Target]) -> str:
        return ", ".join(map(label, targets)) if len(targets) <= NAMED else super().describe(targets)


class RunNow(OnTasks):
    verb, done = "Run", "Queued a run of {}."
    explanation = "A manual run waits its turn like any other. It does not move the schedule or count towards health."

    def state_of(self, target: PeriodicTask) -> object:
        return target.task, target.args, target.kwargs, target.queue

    def apply(self, target: PeriodicTask, **signature: Any) -> None:
        self.run_id = operations.run_now(target, **signature)


class OnPauses(OnTasks):
    def detail(self, target: Target) -> str:
        pause = self.pause_of(target)
        return f"{pause.account} It lasts {operations.ending(pause.until)}." if pause else ""


class Pause(OnPauses):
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


class Resume(OnPauses):
    verb, done = "Resume", "Resumed {}."
    explanation = "The next run is the next slot. Slots that fell in the pause stay skipped unless you backfill them."

    def state_of(self, target: Target) -> object:
        """Somebody may have paused it anew, for a reason that this user has not read."""
        return (pause := self.pause_of(target)) and pause.pk

    def apply(self, target: Target, **signature: Any) -> str:
        return operations.resume(**_scope(target), **signature)


class Reset(OnTasks):
    verb, done = "Reset", "Reset {} to what is pinned."
    explanation = "Every override is dropped, and the row follows its entry in CELERY_BEAT_SCHEDULE again."
    needs = "change"

    def state_of(self, target: PeriodicTask) -> object:
        return (status := self.statuses.get(target.pk)) and status.overrides

    def detail(self, target: PeriodicTask) -> str:
        overrides = status.overrides if (status := self.statuses.get(target.pk)) else {}
        return "; ".join(
            f"{field} from {describe(field, value)} back to {describe(field, pinned)}"
            for field, (pinned, value) in overrides.items()
        )

    def apply(self, target: PeriodicTask, **signature: Any) -> None:
        status = self.statuses.get(target.pk)  # That the owner has disabled it is no override.
        operations.reset_to_pinned(target, keeping=["enabled"] if status and status.finished else [], **signature)
        PeriodicTasks.update_changed()


class Toggle(OnTasks):
    """It asks first: from a list that has been open for a while, it would enable what someone has since disabled."""

    verb = "Toggle"
    explanation = "Those that are enabled are disabled, and the others are enabled."
    needs = "change"

    def state_of(self, target: PeriodicTask) -> object:
        return target.enabled

    def detail(self, target: PeriodicTask) -> str:
        if edits.is_spent(target, self._now):
            return "stays disabled, since its time has passed"
        return "will be disabled" if target.enabled else "will be enabled"

    def perform(self, request: HttpRequest) -> bool:
        try:
            for task in self.targets:
                self.require_as_shown(task)
        except Refused as refusal:
            self.add_error(None, f"Nothing was toggled, because of {task.name}. {refusal}")
            return False
        on, off = ([task for task in self.targets if task.enabled == state] for state in (False, True))
        edits.switch(request, on, off, self.cleaned_data["why"])
        return True


class Backfill(OnTasks):
    """Nothing is queued but the slots that a dry run has listed."""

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
        typed = f"{start.isoformat()}/{end.isoformat()}"
        shown, _, listed = self.data.get("_apply", "").rpartition("/")
        try:
            if shown == typed and self._queue(request, start, end, listed=listed, **asked):
                return True
            found = operations.backfill(self.task, start, end, dry_run=True, **asked)
        except Refused as refusal:
            self.add_error(None, str(refusal))
            return False
        slots = [slot.astimezone(self.zone) for slot in found.slots[:SLOTS_SHOWN]]
        more, large = len(found.slots) - len(slots), len(found.slots) > operations.LARGE_BACKFILL
        self.dry_run = {"found": found, "slots": slots, "more": more, "large": large}
        self.dry_run["range"] = f"{typed}/{found.listing}"
        return False

    def _queue(self, request: HttpRequest, start: datetime, end: datetime, **asked: Any) -> bool:
        try:
            listed = operations.backfill(self.task, start, end, dry_run=True, **asked).slots
            if len(listed) > operations.LARGE_BACKFILL and not asked["force"]:
                self.add_error(None, f"That is more than {operations.LARGE_BACKFILL} runs. Tick the box to confirm.")
                return False
            queued = operations.backfill(self.task, start, end, **asked)
        except Outdated as refusal:
            self.add_error(None, f"{refusal} Here is a new one.")
            return False
        messages.success(request, f"Queued {len(queued.slots):,} run(s) of {self.task.name}.")
        if queued.warning:
            messages.warning(request, queued.warning)
        return True


OPERATIONS: dict[str, type[OnTasks]] = {
    "run": RunNow,
    "pause": Pause,
    "resume": Resume,
    "reset": Reset,
    "toggle": Toggle,
    "backfill": Backfill,
}
