"""A whole cron line with its zone, as it is typed in the admin or given to `schedules.set`."""

import re

from django.conf import settings
from django_celery_beat.models import CrontabSchedule

from teei.jobs.schedule import rows
from teei.jobs.timetable import BadSchedule
from teei.jobs.timetable.cron import Cron
from teei.jobs.timetable.cronline import DAY_NAMES, FIELDS, MONTH_NAMES, CronLine, tidy
from teei.jobs.timetable.every import what_to_write
from teei.jobs.timetable.zones import OFFSET, find_zone, zone_names

ZONE_LIKE = re.compile(r"[a-z][a-z0-9_+-]*(?:/[a-z0-9_+-]+){0,2}(?: [a-z]+){0,2}")
NO_COMMAND = "Leave that out: a periodic task runs the task that is chosen for it, and only a time zone may follow."


def read(text: str, default_zone: str) -> Cron:
    line, zone = _split_zone(text)
    cron = Cron(CronLine.read(line), find_zone(zone or default_zone))
    if not getattr(settings, "DJANGO_CELERY_BEAT_TZ_AWARE", True) and cron.zone.key != rows.app_zone():
        raise BadSchedule(f"DJANGO_CELERY_BEAT_TZ_AWARE is off, so every crontab runs in {rows.app_zone()}.")
    for column, field, values in zip(rows.CRON, FIELDS, cron.line, strict=True):
        if len(values.text) > (most := CrontabSchedule._meta.get_field(column).max_length):
            raise BadSchedule(f"The {field.name} field can be {most} characters long at most. Use ranges or steps.")
    return cron


def _split_zone(text: str) -> tuple[str, str]:
    """The line, and what can only be meant for its zone."""
    line, zone = tidy(text), ""
    if prefixed := re.fullmatch(r"(?:cron_)?tz ?= ?(\S+) (.*)", line):
        zone, line = prefixed[1].strip("'\""), prefixed[2]
    words = line.split()
    if what_to_write(line):
        return line, zone
    if not zone and len(words) > 1 and words[-1] in zone_names() and all(map(_is_a_field, words[:-1])):
        return " ".join(words[:-1]), words[-1]  # However many fields there are.
    length = 1 if line.startswith("@") else len(FIELDS)
    fields, rest = " ".join(words[:length]), " ".join(words[length:])
    if not rest or _is_a_field(words[length]):  # A line with seconds or a year deserves that explanation.
        return line, zone
    is_an_offset = OFFSET.fullmatch(rest.replace(" ", "_"))
    if zone and (is_an_offset or rest in zone_names()):
        raise BadSchedule("That names a time zone twice. Leave one out.")
    if zone or not (is_an_offset or ZONE_LIKE.fullmatch(rest)):
        raise BadSchedule(f"What follows the schedule looks like a command. {NO_COMMAND}")
    try:
        find_zone(rest)
    except BadSchedule as error:
        if is_an_offset or any(name.startswith(rest.partition("/")[0] + "/") for name in zone_names()):
            raise
        raise BadSchedule(f"{error} Or is it a command? {NO_COMMAND}") from error
    return fields, rest


def _is_a_field(word: str) -> bool:
    names = [*DAY_NAMES, *MONTH_NAMES]
    return not OFFSET.fullmatch(word) and all(
        re.fullmatch(r"[0-9*?lw#)]+", part) or (len(part) >= 3 and any(name.startswith(part) for name in names))
        for part in re.split("[,/-]", word)
    )


def as_schedule(cron: Cron) -> rows.Fields:
    return {"kind": "cron", "line": str(cron.line), "zone": cron.zone.key}
