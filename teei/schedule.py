"""The pinned table: every periodic task of the site."""

from typing import Any

LANES = {"maintenance": 4, "lessons": 4, "lifecycle": 2}

PINNED: dict[str, dict[str, Any]] = {}
