"""What a row means: when it fires and what it sends. A row that cannot mean anything says why."""

import json
from datetime import datetime
from typing import Any

from kombu.utils.json import loads

from teei.jobs import timetable
from teei.jobs.compat.tasks import this_app
from teei.jobs.compat.ticks import NAME_HEADER
from teei.jobs.policies.registry import policy
from teei.jobs.policies.routing import expected_queue
from teei.jobs.schedule import rows
from teei.jobs.schedule.rows import Fields


class BrokenRow(ValueError):
    pass


def timing(fields: Fields, pin: Fields | None, anchor: datetime) -> Fields:
    """What `timetable.parse` takes. An interval counts from `anchor`."""
    schedule = fields["schedule"]
    if schedule is None:
        raise BrokenRow("It has no schedule. Give it an interval, a crontab, a solar event or a clocked time.")
    if pin and pin.get("polled") and schedule == pin["schedule"]:
        schedule = {"kind": "polled", "class": pin["polled"]}
    found = {"zone": rows.app_zone(), **schedule}
    if found["kind"] == "interval":
        found["anchor"] = rows.instant(anchor)
    if found["kind"] == "clocked" and fields.get("start_time"):  # Stock beat waits for both.
        found["at"] = max(found["at"], fields["start_time"], key=datetime.fromisoformat)
    try:
        found["zone"] = timetable.parse(found).zone.key
    except timetable.BadSchedule as error:
        raise BrokenRow(str(error)) from error
    return found


def call(fields: Fields, pin: Fields | None) -> tuple[str, dict[str, Any]]:
    """The arguments, as a run stores them, and Celery's options for its messages."""
    args = fields["args"] if parsed(fields, "args") else "[]"
    kwargs = fields["kwargs"] if parsed(fields, "kwargs") else "{}"
    parsed(fields, "headers")
    options = {
        **(pin or {}).get("options", {}),
        **{name: fields[name] for name in (*rows.OPTIONAL_TEXT, "priority") if fields[name] is not None},
        "headers": {**(loads(fields["headers"], object_hook=None) or {}), NAME_HEADER: fields["name"]},
    }
    _require_storable(options["headers"])
    arguments = f"[{args},{kwargs}]"
    if not fields["task"].strip():
        raise BrokenRow("It names no task.")
    # A router is asked only at a run's first send, so that one which fails is reported there, and tried again.
    if queue := expected_queue(policy(fields["task"].strip()), options):
        try:
            this_app().amqp.queues[queue]
        except KeyError:
            raise BrokenRow(f"It cannot be routed to a queue: {queue!r} is missing from task_queues.") from None
    return arguments, options


def parsed(fields: Fields, name: str) -> Any:
    """One of the columns that hold JSON."""
    kind = list if name == "args" else dict
    example = "[1, 2]" if kind is list else '{"key": "value"}'
    try:
        value = loads(fields[name])
    except Exception as error:  # Kombu's decoders, and any that the project adds, raise what they like.
        raise BrokenRow(f"Its {name} are not valid JSON ({error}). Write them like {example}.") from error
    if value is not None and not isinstance(value, kind):
        raise BrokenRow(f"Its {name} must be a JSON {'list' if kind is list else 'object'}, like {example}.")
    return value


def _require_storable(headers: Any) -> None:
    """They are kept as jsonb, which takes less than Python's JSON does."""
    try:
        text = json.dumps(headers, allow_nan=False, ensure_ascii=False).encode()
    except (ValueError, RecursionError):
        text = None
    if text is None or b"\\u0000" in text.replace(b"\\\\", b""):
        raise BrokenRow("Its headers hold a NUL, half of a surrogate pair, NaN or Infinity, which cannot be stored.")
