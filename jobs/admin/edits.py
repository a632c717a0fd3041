"""Changing periodic tasks from a page: logging who changed which field, and saying what is now true."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime

from django.contrib import messages
from django.http import HttpRequest
from django_celery_beat.models import PeriodicTask, PeriodicTasks

from teei.jobs import db, operations
from teei.jobs.admin import cautions
from teei.jobs.models import Cursor
from teei.jobs.reports.tasks import RowStatus, statuses
from teei.jobs.reports.wording import setting
from teei.jobs.schedule import cursors, pins, rows
from teei.jobs.text import some

NAMED = 10


@contextmanager
def recorded(request: HttpRequest, task_ids: Iterable[int], why: str = "") -> Iterator[None]:
    """Log what the block changes in these tasks, and tell beat to look."""
    who = request.user.get_username()
    with db.atomic():
        before = {row.id: row.fields for row in rows.read(task_ids)}
        yield
        for row in rows.read(before):
            if row.fields["name"] != before[row.id]["name"]:  # Or the owner may take the row for a fixture's.
                Cursor.objects.filter(periodic_task=row.id).update(name=row.fields["name"])
            for field, value in row.fields.items():
                if value != before[row.id][field]:
                    target = row.fields["name"] + setting(field, value)
                    operations.log("edit", target, who, why, cursor_id=cursors.of_row(row, db.now()).pk)
    PeriodicTasks.update_changed()


def say_what_holds(request: HttpRequest, task_ids: Iterable[int]) -> None:
    """For tasks that someone has just set going, or given a time: why any of them will still not run."""
    names = defaultdict(list)
    for task in statuses(db.now(), task_ids):
        if obstacle := _obstacle(task):
            names[obstacle].append(f"“{task.name}”")
    for obstacle, held in list(names.items())[:NAMED]:
        messages.warning(request, f"{some(held, NAMED)}: {obstacle}")


def _obstacle(task: RowStatus) -> str | None:
    if task.problem:
        return f"It cannot be scheduled. {task.problem}"
    if not task.enabled:
        return "It is disabled, so it does not run until it is enabled."
    if task.pause:
        return f"It is held by a pause, {operations.ending(task.pause.until)}. {task.pause.account}"
    if task.ends_at and not task.next_due and task.cursor.kind not in ("polled", "clocked"):
        return "It expires before its next slot."
    return task.refusal


def is_spent(task: PeriodicTask, now: datetime) -> bool:
    return not task.enabled and any(cautions.about_running_at_once(task, now))


def switch(request: HttpRequest, on: Sequence[PeriodicTask], off: Sequence[PeriodicTask], why: str = "") -> None:
    """Enable and disable. Sweeping up a spent one-off with a selection must not run it again."""
    now = db.now()
    spent = {task.pk: task.name for task in on if is_spent(task, now)}
    enabling, disabling = ([task.pk for task in tasks if task.pk not in spent] for tasks in (on, off))
    with recorded(request, enabling + disabling, why):
        for verb, ids, enabled in (("Enabled", enabling, True), ("Disabled", disabling, False)):
            if ids:
                count = rows.periodic_tasks().filter(pk__in=ids, enabled=not enabled).update(enabled=enabled)
                already = f" {len(ids) - count:,} already were." * (count < len(ids))
                messages.success(request, f"{verb} {count:,} task(s).{already}")
    say_what_holds(request, enabling)
    if spent:
        left = some(list(spent.values()), NAMED)
        messages.warning(request, f"Left {left} disabled. A one-off whose time has passed is enabled on its own page.")


@contextmanager
def deleting(request: HttpRequest, task_ids: Iterable[int]) -> Iterator[None]:
    """Around the deletion of tasks, or of a schedule row that takes its tasks with it."""
    with db.atomic():
        pinned = [task for task in statuses(db.now(), task_ids) if task.cursor.is_pinned]
        for task in pinned:
            pins.note_enabled(task.cursor, task.enabled)
        yield
    if running := [task.name for task in pinned if task.enabled]:
        advice = "To stop one, disable it or remove its entry."
        messages.warning(request, f"Beat restores a pinned task: {some(running, NAMED)}. {advice}")
    if stopped := [task.name for task in pinned if not task.enabled]:
        messages.warning(request, f"Beat restores a pinned task, and leaves it disabled: {some(stopped, NAMED)}.")
