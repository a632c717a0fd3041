"""Environment variables, read as people type them."""

import os
import re
from collections.abc import Sequence

from django.core.exceptions import ImproperlyConfigured

YES = ("1", "true", "yes", "on")
NO = ("0", "false", "no", "off")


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


def flag(name: str, default: bool) -> bool:
    return choice(name, YES + NO, "yes" if default else "no") in YES


def number(name: str, default: int) -> int:
    value = text(name, str(default))
    if not value.isdecimal():
        raise ImproperlyConfigured(f"{name} is {value!r}. Set it to a whole number, such as {default}.")
    return int(value)
