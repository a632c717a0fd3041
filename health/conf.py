"""Our Django settings, with their defaults. They are read at each use, so a test may override them."""

import re
from contextlib import suppress

from django.conf import settings

ALERTS_PER_MINUTE = 10
#: The value of HEALTH_SENTRY_MONITORS that keeps the monitors of the SDK's option of this name.
AS_THE_SDK = "monitor_beat_tasks"


def token() -> str:
    return _text("HEALTH_TOKEN")


def ping_url() -> str:
    return _text("HEALTH_PING_URL")


def emails() -> list[str]:
    return _list("HEALTH_ALERT_EMAILS", r"[,;\n]")


def webhooks() -> list[str]:
    return _list("HEALTH_ALERT_WEBHOOKS")


def peers() -> list[str]:
    return _list("HEALTH_PEERS")


def alerts_per_minute() -> int:
    """A mistake in it must not stop the alerts. A system check names it."""
    return typed_alerts_per_minute() or ALERTS_PER_MINUTE


def typed_alerts_per_minute() -> int | None:
    """None if it is not a whole number above 0."""
    typed = getattr(settings, "HEALTH_ALERTS_PER_MINUTE", None)
    with suppress(ValueError):
        if (number := int(str(ALERTS_PER_MINUTE if typed in (None, "") else typed).replace(",", ""))) > 0:
            return number
    return None


def sentry_monitors() -> list[str]:
    """Patterns of names, in lower case. What cannot be read is taken as unset, and a check says so."""
    value = getattr(settings, "HEALTH_SENTRY_MONITORS", None)
    word = str(value).strip().lower()
    if value is not None and word in ("false", "off", "no", "none", "0"):
        return []
    if word in ("", "true", "on", "yes", "all", "1") or not isinstance(value, str | list | tuple | set | frozenset):
        return ["*"]
    return [name.lower() for name in _list("HEALTH_SENTRY_MONITORS", r"[,;\n]")]


def _text(name: str) -> str:
    return str(getattr(settings, name, None) or "").strip()


def _list(name: str, separator: str = r"\s+|,(?=\s|$|(?i:https?://))") -> list[str]:
    """One string, as an environment variable brings it, is a list too."""
    values = getattr(settings, name, None) or ()
    if isinstance(values, str):
        values = re.split(separator, values)
    return list(dict.fromkeys(text for value in values if (text := str(value).strip())))
