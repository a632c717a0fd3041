"""A row's fields, for people."""

import json
from typing import Any

from django.views.debug import SafeExceptionReporterFilter

from teei.jobs import timetable
from teei.jobs.schedule import rows
from teei.jobs.text import storable


def describe(field: str, value: Any) -> str:
    if field == "schedule" and value:
        return _schedule(value)
    if field in rows.JSON_TEXT:
        return storable(_without_secrets(value), 300)
    if isinstance(value, bool):
        return "yes" if value else "no"
    return "none" if value in (None, "") else storable(str(value), 300)


def setting(field: str, value: Any) -> str:
    """How an edit's line in the operators' log ends."""
    return f": {field} set to {describe(field, value)}"


def _schedule(schedule: rows.Fields) -> str:
    if schedule["kind"] == "cron":
        return f"{schedule['line']} {schedule['zone']}"
    try:
        return timetable.parse({"anchor": rows.instant(rows.NEVER), **schedule}).words()
    except timetable.BadSchedule:
        return json.dumps(schedule)


def _without_secrets(text: str) -> str:
    """This goes into CI logs and the operators' log, so it hides what Django's error pages hide."""
    try:
        return json.dumps(SafeExceptionReporterFilter().cleanse_setting("", json.loads(text)), ensure_ascii=False)
    except (ValueError, RecursionError):
        return "not valid JSON"
