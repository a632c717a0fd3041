"""Environment variables, read as people type them."""

import json
import os
import re
from collections.abc import Sequence
from typing import Any
from urllib.parse import parse_qsl, unquote, urlsplit

from django.core.exceptions import ImproperlyConfigured

YES = ("1", "true", "yes", "on")
NO = ("0", "false", "no", "off")
POSTGRESQL = ("postgres", "postgresql", "pgsql", "postgis")
#: Django and psycopg want a number or a boolean for these. Every other option is libpq's, which takes text.
TYPED_OPTIONS = ("isolation_level", "pool", "prepare_threshold", "server_side_binding")


def text(name: str, default: str = "") -> str:
    return os.environ.get(name, "").strip() or default


def required(name: str, what: str) -> str:
    if value := text(name):
        return value
    raise ImproperlyConfigured(f"{name} is not set. Set it to {what}, or run `teei up` to try the site locally.")


def words(name: str) -> list[str]:
    """A list, separated by commas or white space."""
    return re.findall(r"[^,\s]+", text(name))


def choice(name: str, choices: Sequence[str], default: str) -> str:
    value = text(name, default).lower()
    if value not in choices:
        raise ImproperlyConfigured(f"{name} is {value!r}. Set it to one of: {', '.join(choices)}.")
    return value


def choices(name: str, allowed: Sequence[str]) -> list[str]:
    """Any of those allowed, or the word "none". A typo is refused, since it would quietly turn something off."""
    chosen = [word.lower().replace("_", "-") for word in words(name)]
    if chosen == ["none"]:
        return []
    if unknown := [word for word in chosen if word not in allowed]:
        raise ImproperlyConfigured(f"{name} has {unknown[0]!r}. Set it to none, or to any of: {', '.join(allowed)}.")
    return chosen


def url(name: str, default: str = "") -> str:
    """An address to add paths to. The error does not repeat it, because it may hold a password."""
    value = text(name, default).rstrip("/")
    if value and not re.match(r"https?://[^/\s]\S*$", value, re.IGNORECASE):
        raise ImproperlyConfigured(f"{name} is not a web address. Write it in full, as in https://example.org.")
    return value


def flag(name: str, default: bool) -> bool:
    return choice(name, YES + NO, "yes" if default else "no") in YES


def number(name: str, default: int) -> int:
    value = text(name, str(default))
    if not value.isdecimal():
        raise ImproperlyConfigured(f"{name} is {value!r}. Set it to a whole number, such as {default}.")
    return int(value)


def database(name: str) -> dict[str, Any]:
    shape = "postgres://USER:PASSWORD@HOST:5432/NAME"
    try:
        return _database(required(name, shape))
    except ValueError:
        raise ImproperlyConfigured(f"{name} must look like {shape}, with any @, / or # in a part escaped.") from None


def _database(address: str) -> dict[str, Any]:
    """Not libpq's parser, which refuses Django's own options and misreads a password with a bare @ or %."""
    parts = urlsplit(address)
    if parts.scheme not in POSTGRESQL:
        raise ValueError(parts.scheme)
    options = {
        key: json.loads(value.lower()) if key in TYPED_OPTIONS else value for key, value in parse_qsl(parts.query)
    }
    if schema := options.pop("currentSchema", None):
        options["options"] = "-c search_path=" + re.sub(r"[\s\\]", r"\\\g<0>", schema)
    named = {"USER": parts.username, "PASSWORD": parts.password, "HOST": parts.hostname, "NAME": parts.path[1:]}
    return {
        "ENGINE": "django.db.backends.postgresql",
        **{key: unquote(value or "") for key, value in named.items()},
        "PORT": parts.port or "",
        "OPTIONS": options,
    }
