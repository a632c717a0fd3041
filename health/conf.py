"""Our Django settings, with their defaults. They are read at each use, so a test may override them."""

import re

from django.conf import settings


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


def _text(name: str) -> str:
    return str(getattr(settings, name, None) or "").strip()


def _list(name: str, separator: str = r"\s+|,(?=\s|$|(?i:https?://))") -> list[str]:
    """One string, as an environment variable brings it, is a list too."""
    values = getattr(settings, name, None) or ()
    if isinstance(values, str):
        values = re.split(separator, values)
    return list(dict.fromkeys(text for value in values if (text := str(value).strip())))
