"""A job as it was written."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from celery import Celery


@dataclass(frozen=True)
class Declaration:
    function: Callable[..., Any]
    name: str | None
    options: dict[str, Any]
    celery_options: dict[str, Any]
    problems: tuple[str, ...]

    def name_in(self, app: Celery) -> str:
        return self.name or app.gen_task_name(self.function.__name__, self.function.__module__)
