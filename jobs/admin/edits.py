"""Who changed which field of a periodic task, in the operators' log."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from django.http import HttpRequest
from django_celery_beat.models import PeriodicTasks

from teei.jobs import db, operations
from teei.jobs.models import Cursor
from teei.jobs.reports.wording import setting
from teei.jobs.schedule import cursors, rows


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
