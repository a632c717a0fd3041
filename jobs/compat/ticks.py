"""Tells a stock beat's tick from any other message.

Since Celery 5.7 a tick has a header that says so. Before, we add it: true in a beat, and false where something else,
such as the stock admin, names a periodic task. A message that names one and says neither comes from a process without
our apps, and is taken for the database scheduler's.
"""

from collections.abc import Mapping
from typing import Any

from teei.jobs.compat.versions import Range

BEAT_HEADER = "celery_beat_task"
NAME_HEADER = "periodic_task_name"

CELERY_MARKS_THEM = not Range("celery", "5.7").too_old


def mark_ticks_of(scheduler: Any) -> None:
    if CELERY_MARKS_THEM:
        return
    send = scheduler.apply_async

    def send_marked(entry: Any, *args: Any, **kwargs: Any) -> Any:
        options = entry.options
        entry.options = {**options, "headers": {**(options.get("headers") or {}), BEAT_HEADER: True}}
        try:
            return send(entry, *args, **kwargs)
        finally:
            entry.options = options  # A scheduler may store them.

    scheduler.apply_async = send_marked


def mark_outgoing(headers: dict[str, Any]) -> dict[str, Any]:
    """In this process, what is not marked as a tick by now is none."""
    if not CELERY_MARKS_THEM and NAME_HEADER in headers:
        headers.setdefault(BEAT_HEADER, False)
    return headers


def is_tick(headers: Mapping[str, Any]) -> bool:
    return bool(headers.get(BEAT_HEADER, not CELERY_MARKS_THEM and NAME_HEADER in headers))
