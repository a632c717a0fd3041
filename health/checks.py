"""System checks. None of them repeats a URL, which may hold a secret."""

from typing import Any

from django.apps import apps
from django.conf import settings
from django.core import checks
from django.core.checks import CheckMessage, Error, Warning

from teei.health import conf
from teei.health.watchdog import channels
from teei.jobs import conf as jobs_conf
from teei.jobs.compat import sentry
from teei.jobs.outbox.http import parse_url


@checks.register("health")
def check_jobs_is_installed(**_: Any) -> list[CheckMessage]:
    if apps.is_installed("teei.jobs"):
        return []
    hidden = " The 'jobs' that is there is this project's own package, which hides ours." * apps.is_installed("jobs")
    return [Error(f"Add 'teei.jobs' to INSTALLED_APPS.{hidden}", id="teei.E020")]


@checks.register("health")
def check_addresses(**_: Any) -> list[CheckMessage]:
    # Warnings, because an error would stop the watchdog, whose other channels still work.
    found: list[CheckMessage] = []
    settings = {
        "HEALTH_ALERT_WEBHOOKS": conf.webhooks(),
        "HEALTH_PEERS": conf.peers(),
        "HEALTH_PING_URL": [conf.ping_url()] if conf.ping_url() else [],
    }
    for name, urls in settings.items():
        for number, url in enumerate(urls, 1):
            try:
                parse_url(url)
            except ValueError as error:
                found.append(Warning(str(error), obj=f"{name}, address {number}", id="teei.W101"))
    for address in conf.emails():
        if "@" not in address:
            found.append(Warning(f"{address!r} is not an email address.", obj="HEALTH_ALERT_EMAILS", id="teei.W102"))
    return found


@checks.register("health")
def check_alerts_per_minute(**_: Any) -> list[CheckMessage]:
    if conf.typed_alerts_per_minute():
        return []
    text = f"It must be a whole number above 0. Until it is, {conf.ALERTS_PER_MINUTE} is used."
    return [Warning(text, obj="HEALTH_ALERTS_PER_MINUTE", id="teei.W104")]


@checks.register("health")
def check_sentry_monitors(**_: Any) -> list[CheckMessage]:
    value, chosen = getattr(settings, "HEALTH_SENTRY_MONITORS", None), conf.sentry_monitors()
    is_readable = isinstance(value, int | str | list | tuple | set | frozenset | None)
    if not is_readable or (conf.AS_THE_SDK in chosen and len(chosen) > 1):
        message = f"It must be True, False, a list of names, or {conf.AS_THE_SDK!r} alone."
        return [Warning(message, obj="HEALTH_SENTRY_MONITORS", id="teei.W110")]
    if value in (None, "") and sentry.monitors_beat_tasks():
        message = "Sentry's monitor_beat_tasks does nothing under teei, whose own monitors may have other slugs."
        hint = f"Set HEALTH_SENTRY_MONITORS to {conf.AS_THE_SDK!r} to keep the SDK's monitors, or to True for teei's."
        return [Warning(message, hint=hint, id="teei.W111")]
    return []


@checks.register("health", deploy=True)
def check_somebody_is_told(**_: Any) -> list[CheckMessage]:
    if channels.configured() or not jobs_conf.armed():
        return []
    return [Warning(channels.NONE, id="teei.W103")]
