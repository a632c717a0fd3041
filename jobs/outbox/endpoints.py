"""What webhooks and calls share: a frozen body, secrets that are looked up late, and Retry-After."""

import json
import re
from contextlib import suppress
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from typing import Any

from django.conf import settings
from django.core.exceptions import ImproperlyConfigured
from django.core.serializers.json import DjangoJSONEncoder

from teei.jobs import NotDispatched, Run
from teei.jobs.outbox.http import Reply, fetch, parse_url

SETTING_NAME = re.compile(r"[A-Z][A-Z0-9_]*")
LONGEST_WAIT = 24 * 3600


def freeze_body(payload: Any) -> str:
    """Text and not JSON, because PostgreSQL would reorder the keys and the receiver should get the same bytes."""
    return json.dumps(payload, cls=DjangoJSONEncoder, allow_nan=False, separators=(",", ":"))


def check_url(url: str) -> str:
    if SETTING_NAME.fullmatch(url):
        check_setting("url", url)
    elif parse_url(url).userinfo:
        raise ValueError("The URL holds a login, which would be stored. Put it in a setting and pass that one's name.")
    return url


def check_setting(argument: str, name: str | None) -> str | None:
    # The name is not quoted back: the likeliest mistake is to pass the secret itself.
    if name is not None and not (isinstance(name, str) and name.isupper() and hasattr(settings, name)):
        raise ImproperlyConfigured(f"`{argument}` names no Django setting. Pass the setting's name, not its value.")
    return name


def read_setting(name: str) -> Any:
    value = getattr(settings, name, None)
    if isinstance(value, str):
        value = value.strip()
    if not value:
        raise NotDispatched(f"The setting {name} is empty on this worker, so nothing was sent. Give it a value.")
    return value


def post(
    run: Run, url: str, body: str, token_setting: str | None, headers: dict[str, str] | None = None, **limits: Any
) -> Reply:
    headers = {"Content-Type": "application/json", "Idempotency-Key": run.idempotency_key(), **(headers or {})}
    if token_setting:
        headers["Authorization"] = f"Bearer {read_setting(token_setting)}"
    target = read_setting(url) if SETTING_NAME.fullmatch(url) else url
    return fetch("POST", target, content=body.encode(), headers=headers, timeout=run.remaining, **limits)


def retry_after(reply: Reply) -> float:
    """The seconds that the reply asks us to wait, given as a number or a date; 0 if it asks for nothing we can read."""
    text, seconds = reply.headers.get("Retry-After", "").strip(), 0.0
    if re.fullmatch(r"[0-9]+(\.[0-9]+)?", text):
        seconds = float(text)
    else:
        with suppress(ValueError, OverflowError):
            moment = parsedate_to_datetime(text)
            seconds = (moment.replace(tzinfo=moment.tzinfo or UTC) - datetime.now(UTC)).total_seconds()
    return min(max(seconds, 0), LONGEST_WAIT)
