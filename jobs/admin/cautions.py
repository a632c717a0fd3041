"""What can be saved, but is seldom what was meant. Each is a sentence that says what follows."""

from collections.abc import Iterator
from datetime import datetime

from celery import current_app
from django.utils import timezone
from django_celery_beat.models import PeriodicTask
from kombu.utils.json import loads

from teei.jobs import conf
from teei.jobs.api.drafts import check_signature
from teei.jobs.models import Node
from teei.jobs.policies import registry
from teei.jobs.text import suggest


def about_call(task: PeriodicTask, now: datetime) -> Iterator[str]:
    registry.load()
    if known := current_app.tasks.get(task.task):
        try:
            if getattr(known, "typing", True) or registry.is_job(known):
                check_signature(known, loads(task.args) or [], loads(task.kwargs) or {})
        except TypeError as error:
            yield f"{error} Every run will fail."
    elif task.task not in conf.tasks() and not Node.alive(now).filter(tasks__contains=[task.task]).exists():
        yield (
            f"Neither this project nor any live worker knows a task called {task.task!r}."
            f"{suggest(task.task, current_app.tasks)}"
        )


def about_expiry(task: PeriodicTask, now: datetime) -> Iterator[str]:
    if task.expires and task.expires <= now:
        yield f"It expired at {_local(task.expires)}, so beat disables it, and it does not run."
    elif task.expires and (first := _first_time(task)) and task.expires <= first:
        yield f"It expires at {_local(task.expires)}, before its first slot, so it will never run."


def about_running_at_once(task: PeriodicTask, now: datetime) -> Iterator[str]:
    """Of a one-off, were it enabled."""
    has_a_time = task.clocked_id or (task.one_off and task.interval_id)
    has_expired = task.expires and task.expires <= now
    if has_a_time and not has_expired and (first := _first_time(task)) and first <= now:
        yield f"Its time, {_local(first)}, has passed, so it would run at once."


def _first_time(task: PeriodicTask) -> datetime | None:
    return max(filter(None, (task.clocked and task.clocked.clocked_time, task.start_time)), default=None)


def _local(moment: datetime) -> str:
    return f"{timezone.localtime(moment):%Y-%m-%d %H:%M %Z}"
