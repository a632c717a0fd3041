"""Who changed which field of a periodic task, in the operators' log."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from django.http import HttpRequest
from django_celery_beat.models import PeriodicTasks

from teei.jobs import db, operations
from teei.jobs.models import Action
from teei.jobs.owner import cursors, rows
from teei.jobs.plan.standing import Standing
from teei.jobs.plan.wording import describe


@dataclass(frozen=True)
class Override:
    field: str
    pinned: str
    value: str
    #: None if it was not made in the admin.
    edit: Action | None


def who(request: HttpRequest) -> str:
    return request.user.get_username()


@contextmanager
def recorded(request: HttpRequest, task_ids: Iterable[int], why: str = "") -> Iterator[None]:
    """Log what the block changes in these tasks, and tell beat to look."""
    with db.atomic():
        before = {row.id: row.fields for row in rows.read(task_ids)}
        yield
        for row in rows.read(before):
            for field, value in row.fields.items():
                if value != before[row.id][field]:
                    target = row.fields["name"] + _setting(field, value)
                    operations.log("edit", target, who(request), why, cursor_id=cursors.of_row(row, db.now()).pk)
    PeriodicTasks.update_changed()


def overrides(tasks: Sequence[Standing]) -> dict[int, list[Override]]:
    """By row id. An edit explains an override only if it set the value that the row has now."""
    overridden = [task for task in tasks if task.overrides]
    edits = list(Action.objects.filter(verb="edit", cursor__in=[task.cursor.pk for task in overridden]).order_by("-at"))

    def explain(task: Standing, field: str, pinned: Any, value: Any) -> Override:
        setting = _setting(field, value)
        matching = (edit for edit in edits if edit.cursor_id == task.cursor.pk and edit.target.endswith(setting))
        return Override(field, describe(field, pinned), describe(field, value), next(matching, None))

    return {task.row.id: [explain(task, field, *both) for field, both in task.overrides.items()] for task in overridden}


def _setting(field: str, value: Any) -> str:
    return f": {field} set to {describe(field, value)}"
