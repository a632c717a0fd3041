"""System checks. Each names a setting or an option that would break a promise, and says what to do."""

from collections.abc import Iterator, Mapping
from importlib import import_module
from typing import Any
from zoneinfo import ZoneInfo

from celery import current_app
from django.apps import apps
from django.conf import settings
from django.core import checks
from django.core.checks import CheckMessage, Error, Warning
from django.core.exceptions import ImproperlyConfigured
from django.db import connections, router
from django_celery_beat.models import PeriodicTask
from kombu.utils.json import loads

import teei.jobs
from teei.jobs import conf, db, tenant_checks
from teei.jobs.api.drafts import check_signature
from teei.jobs.compat.tasks import this_app
from teei.jobs.policies import lanes, registry
from teei.jobs.policies.policy import READERS
from teei.jobs.schedule import entries
from teei.jobs.text import suggest

#: Options that Celery reads from a task although its class has no such attribute.
CELERY_OPTIONS = {"base", "exchange", "routing_key", "compression", "delivery_mode", "shared", "lazy"}

SHAPES: dict[str, tuple[Any, str]] = {
    "JOBS_ARMED": (list | tuple | set | frozenset | str | None, "a list of groups, such as ['*']"),
    "JOBS_LANES": (Mapping, "a dict of seats or limits by lane, such as {'maintenance': 4, 'crm': {'rate': '10/s'}}"),
    "JOBS_TASKS": (Mapping, "a dict of options by task name, such as {'app.tasks.legacy': {'overlap': False}}"),
    "JOBS_TRACING_HEADERS": (list | tuple, "a list of names or patterns, such as ['x-request-id', 'x-datadog-*']"),
    "JOBS_DEPLOYMENT": (str, "a name"),
    "JOBS_OWNER": (str, "a deployment's name"),
    "JOBS_DATABASE": (str, "an alias in DATABASES"),
}


@checks.register("jobs")
def check_configuration(**_: Any) -> list[CheckMessage]:
    # The later checks read the settings, so they wait until those make sense.
    return list(_settings()) or [*_names(), *_database(), *_celery(), *_tasks(), *_entries(), *_retention()]


@checks.register("jobs")
def check_tenants(**_: Any) -> list[CheckMessage]:
    return [] if any(_settings()) else list(tenant_checks.messages())


@checks.register("jobs", deploy=True)
def check_deployment(**_: Any) -> list[CheckMessage]:
    return [] if any(_settings()) else [*_scheduled_calls(), *_scheduler(), *_arming()]


def _settings() -> Iterator[CheckMessage]:
    for name, (shape, wanted) in SHAPES.items():
        value = getattr(settings, name, None)
        if hasattr(settings, name) and not (isinstance(value, shape) and _is_sound(name, value)):
            yield Error(f"{name} is {value!r}; it must be {wanted}.", id="teei.E001")
        elif name == "JOBS_LANES":
            for lane, limits in lanes.declared().items():
                yield from (Error(f"In JOBS_LANES[{lane!r}]: {each}", id="teei.E001") for each in limits.problems)
    if not settings.USE_TZ:
        yield Error("Slots are aware times, so USE_TZ must be True.", id="teei.E002")
    try:
        ZoneInfo(str(current_app.timezone))
    except (LookupError, ValueError, OSError):
        message = f"Celery's time zone, {current_app.conf.timezone!r}, is unknown. Use a name such as 'Europe/Berlin'."
        yield Error(message, id="teei.E003")


def _is_sound(name: str, value: Any) -> bool:
    match name:
        case "JOBS_ARMED" | "JOBS_TRACING_HEADERS":
            return all(isinstance(group, str) for group in value or ())
        case "JOBS_LANES":
            return all(isinstance(lane, str) for lane in value)
        case "JOBS_TASKS":
            return all(isinstance(options, Mapping) for options in value.values())
        case "JOBS_DATABASE":
            return value in connections
    return bool(value.strip())


def _names() -> Iterator[CheckMessage]:
    """Ours are installed under their long names, whichever was typed."""
    if apps.is_installed("health") and not apps.is_installed("teei.health"):
        message = "'health' in INSTALLED_APPS is this project's own package, which hides ours, so nothing is watched."
        yield Warning(message, hint="Add 'teei.health' to INSTALLED_APPS.", id="teei.W020")
    scheduler = current_app.conf.beat_scheduler
    if scheduler in conf.SCHEDULER_NAMES and scheduler.startswith("jobs.") and import_module("jobs") is not teei.jobs:
        message = f"Beat cannot find {scheduler!r}: this project's own 'jobs' package hides ours."
        yield Error(message, hint="Set CELERY_BEAT_SCHEDULER = 'teei.jobs.beat.Scheduler'.", id="teei.E021")


def _database() -> Iterator[CheckMessage]:
    # Not an error, so that tests which have nothing to do with jobs can still run on SQLite.
    if problem := db.unfit():
        yield Warning(problem, id="teei.W001")
    alias = db.connection().settings_dict
    if not alias["AUTOCOMMIT"]:
        yield Error(f"A claim must commit at once: turn AUTOCOMMIT on in {conf.database()!r}.", id="teei.E004")
    if "synchronous_commit=off" in str(alias["OPTIONS"].get("options")).replace(" ", ""):
        yield Warning("With synchronous_commit off, a crash can undo a key after its outside call.", id="teei.W002")
    if (routed := router.db_for_write(PeriodicTask)) != conf.database():
        message = (
            f"Beat reads periodic tasks from {conf.database()!r}, but Django writes them to {routed!r}, "
            "so edits in the admin or in your code will fail or be missed."
        )
        hint = f"Add a database router that sends the app django_celery_beat to {conf.database()!r}."
        yield Warning(message, hint=hint, id="teei.W014")


def _celery() -> Iterator[CheckMessage]:
    config = current_app.conf
    if config.task_protocol != 2:
        yield Error("A run's id travels in a message header, so Celery's task_protocol must be 2.", id="teei.E005")
    if config.worker_cancel_long_running_tasks_on_connection_loss:
        message = "worker_cancel_long_running_tasks_on_connection_loss stops healthy runs when the broker blinks."
        yield Warning(message, hint="Turn it off.", id="teei.W003")
    if not config.broker_connection_retry:
        message = "With broker_connection_retry off, a worker exits when the broker restarts."
        yield Warning(message, hint="Turn it on.", id="teei.W004")


def _tasks() -> Iterator[CheckMessage]:
    jobs = registry.jobs()
    for name in sorted({*jobs, *conf.tasks()}):
        policy = registry.policy(name)
        problems = list(policy.problems)
        if policy.lane and policy.lane not in lanes.declared():
            problems.append(f"Lane {policy.lane!r} is not in JOBS_LANES.{suggest(policy.lane, lanes.declared())}")
        if (policy.drain or policy.batch) and not (policy.most_together or problems):
            why = (
                "its base class may take a lock for each"
                if policy.may_lock_when_sent
                else "drain needs a job with no lane"
            )
            yield Warning(f"Its runs will each go alone: {why}.", obj=name, id="teei.W080")
        for old in policy.previous_names:
            if name in jobs and registry.policy(old).name != name:
                problems.append(f"Its previous name {old!r} is still the name of another task.")
        if name in jobs:
            options = jobs[name].declaration.celery_options
            base = options.get("base") or current_app.Task
            for option in options.keys() - CELERY_OPTIONS - set(dir(base)):
                problems.append(f"{option!r} is not an option.{suggest(option, READERS)}")
        for problem in problems:
            yield Error(problem, obj=name, id="teei.E006")


def _entries() -> Iterator[CheckMessage]:
    table = entries.read(this_app())
    # Warnings, because an error would stop `migrate`, and one broken entry never stops the rest.
    for name, problem in table.problems.items():
        yield Warning(f"It cannot be scheduled. {problem}", obj=f"CELERY_BEAT_SCHEDULE[{name!r}]", id="teei.W005")
    for name, loss in table.losses:
        yield Warning(loss, obj=f"CELERY_BEAT_SCHEDULE[{name!r}]", id="teei.W006")


def _retention() -> Iterator[CheckMessage]:
    try:
        conf.history_age()
        named = conf.key_ages().keys() - {"*"}
    except ImproperlyConfigured as error:
        yield Error(str(error), id="teei.E011")
        return
    for name in sorted(named - current_app.tasks.keys()):
        yield Warning(f"JOBS_KEY_DAYS names {name!r}, which is no job.{suggest(name, registry.jobs())}", id="teei.W010")


def _scheduled_calls() -> Iterator[CheckMessage]:
    registry.load()
    for name, pin in entries.read(this_app()).pins.items():
        where, policy = f"CELERY_BEAT_SCHEDULE[{name!r}]", registry.policy(pin["task"])
        if task := current_app.tasks.get(pin["task"]):
            try:
                check_signature(task, loads(pin["args"]), loads(pin["kwargs"]))
            except TypeError as error:
                yield Error(str(error), obj=where, id="teei.E007")
        elif policy.watch and policy.belongs_here:
            message = f"There is no task called {pin['task']!r}.{suggest(pin['task'], current_app.tasks)}"
            hint = "If it lives in a worker without these apps, give it {'watch': False} in JOBS_TASKS."
            yield Error(message, hint=hint, obj=where, id="teei.E008")


def _scheduler() -> Iterator[CheckMessage]:
    named = {current_app.conf.beat_scheduler}
    named |= {
        getattr(settings, name) for name in ("CELERY_BEAT_SCHEDULER", "CELERYBEAT_SCHEDULER") if hasattr(settings, name)
    }
    for other in sorted(map(str, named - set(conf.SCHEDULER_NAMES))):
        hint = "Set only CELERY_BEAT_SCHEDULER = 'teei.jobs.beat.Scheduler', and drop any -S flag from beat's command."
        yield Warning(f"A beat may start with another scheduler, {other}.", hint=hint, id="teei.W007")


def _arming() -> Iterator[CheckMessage]:
    armed = conf.armed()
    if armed is None:
        hint = "Set it to ['*'] where jobs should run, and to [] where they should not."
        yield Warning("JOBS_ARMED is not set, so nothing fires.", hint=hint, id="teei.W008")
    for group in sorted(set(armed or ()) - {"*"} - registry.groups()):
        yield Warning(
            f"JOBS_ARMED names {group!r}, but no job is in it.{suggest(group, registry.groups())}", id="teei.W009"
        )
    if "preview" in conf.deployment():
        if armed:
            yield Error("A preview is armed, so a copied database would fire. Set JOBS_ARMED = [].", id="teei.E009")
        if conf.owner() == conf.deployment():
            yield Error("A preview owns a schedule. Set JOBS_OWNER to another deployment.", id="teei.E010")
