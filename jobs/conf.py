"""Our Django settings, with their defaults. A test may override them."""

from collections.abc import Callable, Mapping
from datetime import timedelta
from functools import cache
from typing import Any

from django.conf import settings
from django.core.exceptions import ImproperlyConfigured
from django.core.signals import setting_changed
from django.dispatch import receiver
from django.utils.module_loading import import_string

SCHEDULER_NAMES = (
    "teei.jobs.beat.Scheduler",
    "teei.jobs.beat:Scheduler",
    "jobs.beat.Scheduler",
    "jobs.beat:Scheduler",
)
BUILT_IN_GROUP = "teei"


def tidy(name: str) -> str:
    """A group, lane or deployment name, without the case and spaces that an environment variable brings."""
    return name.strip().casefold()


@cache  # A run asks a dozen times, and Django is slow to find that a setting is not there.
def database() -> str:
    return getattr(settings, "JOBS_DATABASE", "default")


@cache
def key_scope() -> Callable[[], object] | None:
    """The project's function that names the current tenant."""
    named = getattr(settings, "JOBS_KEY_SCOPE", None)
    wanted = "JOBS_KEY_SCOPE takes the dotted path of a function that names the current tenant"
    try:
        function = import_string(named.strip()) if isinstance(named, str) else named
    except (ImportError, ValueError) as error:
        raise ImproperlyConfigured(f"{wanted}, and {named!r} cannot be imported: {error}.") from error
    if named is not None and not callable(function):
        raise ImproperlyConfigured(f"{wanted}, and {named!r} is no function.")
    return function


@receiver(setting_changed)
def _forget(**_: Any) -> None:
    database.cache_clear()
    key_scope.cache_clear()


def tracing_headers() -> list[str]:
    return list(getattr(settings, "JOBS_TRACING_HEADERS", ()))


def deployment() -> str:
    return tidy(getattr(settings, "JOBS_DEPLOYMENT", "default"))


def owner() -> str:
    return tidy(getattr(settings, "JOBS_OWNER", "default"))


def armed() -> list[str] | None:
    """The groups that may run here; None if nobody has decided."""
    groups = getattr(settings, "JOBS_ARMED", None)
    if groups is None:
        return None
    if isinstance(groups, str):
        groups = groups.split(",")
    return [tidy(group) for group in groups if group.strip()]


def arms(groups: list[str] | None, group: str) -> bool:
    """Whether a `JOBS_ARMED` value lets `group` run."""
    return bool(groups) and (group == BUILT_IN_GROUP or not {"*", group}.isdisjoint(groups or ()))


def tasks() -> Mapping[str, Mapping[str, Any]]:
    return getattr(settings, "JOBS_TASKS", {})


def task_backends() -> list[str]:
    """The classes that Django's TASKS names. Before Django 6, a project may mean anything by that setting."""
    aliases = getattr(settings, "TASKS", None)
    each = aliases.values() if isinstance(aliases, Mapping) else ()
    return [str(alias["BACKEND"]) for alias in each if isinstance(alias, Mapping) and "BACKEND" in alias]


def history_age() -> timedelta | None:
    return _days("JOBS_HISTORY_DAYS", getattr(settings, "JOBS_HISTORY_DAYS", 30))


def key_ages() -> dict[str, timedelta | None]:
    """By job name, with "*" for all others. Empty if no key ever expires."""
    days = getattr(settings, "JOBS_KEY_DAYS", None)
    by_name = days if isinstance(days, Mapping) else {"*": days}
    ages = {str(name).strip(): _days("JOBS_KEY_DAYS", value) for name, value in by_name.items()}
    return ages if any(ages.values()) else {}


def _days(setting: str, value: Any) -> timedelta | None:
    if value is None:
        return None
    try:
        age = value if isinstance(value, timedelta) else timedelta(days=float(value))
    except (TypeError, ValueError, OverflowError):
        age = timedelta(0)
    if isinstance(value, bool) or not timedelta(days=1) <= age <= timedelta(days=36_500):
        raise ImproperlyConfigured(
            f"{setting} takes a number of days from 1 to 36500, or None for ever, not {value!r}."
        )
    return age
