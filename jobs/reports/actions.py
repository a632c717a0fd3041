"""Reading the operators' log, newest first."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any
from uuid import UUID

from django.db.models import Q

from teei.jobs import db
from teei.jobs.models import Action, JobPause
from teei.jobs.reports.tasks import RowStatus
from teei.jobs.reports.wording import describe, setting
from teei.jobs.schedule.clamping import clamped_times


@dataclass(frozen=True)
class Override:
    field: str
    pinned: str
    value: str
    #: None if it was not made in the admin.
    edit: Action | None


def on_run(run_id: UUID, most: int) -> list[Action]:
    return list(Action.objects.filter(run=run_id).order_by("-at")[:most])


def on_task(name: str, cursor_id: int | None, most: int, job: str = "") -> list[Action]:
    about = Q(cursor=None, target=name) | Q(cursor=None, run=None, target=job or name)
    if cursor_id:
        about |= Q(cursor=cursor_id)
    return list(Action.objects.filter(about).order_by("-at")[:most])


def pauses_of_job(job: str) -> list[JobPause]:
    with clamped_times():
        return list(JobPause.reaching_past(db.now()).filter(job=job).order_by("pk"))


def overrides(tasks: Sequence[RowStatus]) -> dict[int, list[Override]]:
    """By row id. An edit explains an override only if it set the value that the row has now."""
    overridden = [task for task in tasks if task.overrides]
    edits = list(Action.objects.filter(verb="edit", cursor__in=[task.cursor.pk for task in overridden]).order_by("-at"))

    def explain(task: RowStatus, field: str, pinned: Any, value: Any) -> Override:
        ending = setting(field, value)
        matching = (edit for edit in edits if edit.cursor_id == task.cursor.pk and edit.target.endswith(ending))
        return Override(field, describe(field, pinned), describe(field, value), next(matching, None))

    return {task.row.id: [explain(task, field, *both) for field, both in task.overrides.items()] for task in overridden}
