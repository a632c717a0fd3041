"""Checks for `--deploy`: set-ups that work under stock beat, and that we cannot serve in the same way."""

from collections.abc import Collection, Iterator
from contextlib import suppress
from typing import Any

from django.core import checks
from django.core.checks import CheckMessage, Warning
from django.db import Error
from kombu.utils.json import loads

from teei.jobs import conf, db
from teei.jobs.checks import _settings
from teei.jobs.compat import strategies
from teei.jobs.compat.tasks import this_app
from teei.jobs.delivery.context import is_fanout
from teei.jobs.policies import registry
from teei.jobs.policies.routing import chosen_queue
from teei.jobs.schedule import entries, rows
from teei.jobs.schedule.rows import Fields

ROUTING = ("queue", "exchange", "routing_key")


@checks.register("jobs", deploy=True)
def check_stock_set_ups(databases: Collection[str] | None = None, **_: Any) -> list[CheckMessage]:
    if any(_settings()):  # The rest reads them.
        return []
    registry.load()
    found = list(_eager())
    for name, fields in _scheduled(databases or ()).items():
        found += _periodic_task(f"Periodic task {name!r}", fields)
    return found


def _scheduled(databases: Collection[str]) -> dict[str, Fields]:
    """Django lets a check read a database only if `--database` names it."""
    scheduled = dict(entries.read(this_app()).pins)
    if conf.database() in databases and not db.unfit():
        with suppress(Error):  # It has yet to be migrated.
            scheduled |= {row.fields["name"]: row.fields for row in rows.read() if row.fields["enabled"]}
    return scheduled


def _eager() -> Iterator[CheckMessage]:
    if this_app().conf.task_always_eager and conf.armed():
        message = (
            "With task_always_eager, beat runs each plain task itself and cannot record how it ended, and a job's "
            "slot still waits for a worker."
        )
        yield Warning(message, hint="Turn it off wherever beat runs, and start a worker.", id="teei.W040")


def _periodic_task(where: str, fields: Fields) -> Iterator[CheckMessage]:
    policy, task = registry.policy(fields["task"]), this_app().tasks.get(fields["task"])
    if not policy.watch:
        return
    unwatch = f"Set JOBS_TASKS = {{{policy.name!r}: {{'watch': False}}}}."
    unwatch = unwatch if policy.plain else f"Make it a plain task. {unwatch}"
    if _fans_out(fields):
        message = "It goes to a fanout exchange, but only the one worker that claims its run will do the work."
        yield Warning(message, hint=unwatch, obj=where, id="teei.W041")
    if task and strategies.has_its_own(task):
        message = (
            f"{policy.name} has a Strategy of its own. If that goes around Celery's tracer, as celery-batches does, "
            "no run is ever claimed, and its message is sent again and again."
        )
        yield Warning(message, hint=unwatch, obj=where, id="teei.W042")
    if policy.plain and getattr(task, "retry_on_worker_lost", False) and (policy.lost_attempts or policy.attempts) == 1:
        message = f"The run of {policy.name} ends when its process dies, so retry_on_worker_lost will not repeat it."
        hint = "Give the task acks_late=True, with which teei repeats it."
        yield Warning(message, hint=hint, obj=where, id="teei.W043")


def _fans_out(fields: Fields) -> bool:
    app, name = this_app(), fields["task"]
    task = app.tasks.get(name)
    options = {option: value for option in ROUTING if (value := fields.get(option) or getattr(task, option, None))}
    if queue := chosen_queue(registry.policy(name), fields):
        options["queue"] = queue
    try:
        route = app.amqp.router.route(options, name, loads(fields["args"]), loads(fields["kwargs"]), task)
    except Exception:  # Health reports a run that cannot be routed, with the error.
        return False
    return is_fanout(app, route.get("exchange") or getattr(route.get("queue"), "exchange", None))
