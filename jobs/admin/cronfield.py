"""One form field for a whole cron line and its zone, which shows what it means before it is saved."""

import re
from collections.abc import Mapping
from itertools import islice
from typing import Any

from django import forms
from django.conf import settings
from django.utils import timezone
from django_celery_beat.models import CrontabSchedule

from teei.jobs import db
from teei.jobs.schedule import rows
from teei.jobs.schedule.slots import INSTANT
from teei.jobs.timetable import BadSchedule
from teei.jobs.timetable.cron import Cron
from teei.jobs.timetable.cronline import DAY_NAMES, FIELDS, LONGEST_LINE, MONTH_NAMES, CronLine, tidy
from teei.jobs.timetable.every import what_to_write
from teei.jobs.timetable.zones import OFFSET, find_zone, zone_names

FIRINGS = 5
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


def of_crontab(crontab: CrontabSchedule) -> rows.Fields:
    line = " ".join("".join(getattr(crontab, column).split()) or "*" for column in rows.CRON)
    return {"kind": "cron", "line": line, "zone": str(crontab.timezone)}


def as_columns(cron: Cron) -> dict[str, Any]:
    return {**{column: values.text for column, values in zip(rows.CRON, cron.line, strict=True)}, "timezone": cron.zone}


def preview(text: str, default_zone: str, limits: Mapping[str, Any]) -> dict[str, Any]:
    """The context of preview.html. `limits` may have the task's `start_time`, `expires` and `one_off`."""
    if not text.strip():
        return {}
    try:
        cron = read(text, default_zone)
    except BadSchedule as error:
        return {"problem": str(error)}
    now = db.now()
    start = min(max(now, (limits.get("start_time") or now) - INSTANT), rows.NEVER)
    end = min((limits.get("expires") or rows.NEVER) - INSTANT, rows.NEVER)
    slots = islice(cron.between(start, end), 1 if limits.get("one_off") else FIRINGS)
    return {
        "words": cron.words(),
        "needs_both_days": cron.line.needs_both_days,
        "firings": [(slot.astimezone(cron.zone), timezone.localtime(slot)) for slot in slots],
        "elsewhere": cron.zone.key != timezone.get_current_timezone_name(),
    }


class CronInput(forms.TextInput):
    template_name = "teei_jobs/cron_input.html"
    default_zone = "UTC"
    limits: Mapping[str, Any] = {}

    class Media:
        css = {"all": ["teei_jobs/schedules.css"]}
        js = ["teei_jobs/cron.js"]

    def get_context(self, name: str, value: Any, attrs: dict[str, Any] | None) -> dict[str, Any]:
        context = super().get_context(name, value, attrs)
        found = preview(value or "", self.default_zone, self.limits)
        if (attrs or {}).get("aria-invalid"):  # The form shows that error already.
            found.pop("problem", None)
        return {**context, "preview": found, "default_zone": self.default_zone}


class CronField(forms.CharField):
    def __init__(self, *, required: bool) -> None:
        attrs = {"class": "vTextField", "autocomplete": "off", "autocapitalize": "off", "spellcheck": "false"}
        super().__init__(
            label="Cron line",
            required=required,
            max_length=LONGEST_LINE,
            widget=CronInput(attrs),
            help_text="Minute, hour, day of month, month, day of week, and optionally a time zone: "
            "<code>30 7 * * mon-fri Europe/Berlin</code>, or <code>@daily</code>.",
        )

    def start_from(self, schedule: rows.Fields | None) -> None:
        """A line typed with no zone stays in the zone that the schedule has."""
        self.widget.default_zone = rows.app_zone()
        if schedule and schedule["kind"] == "cron":
            self.initial, self.widget.default_zone = f"{schedule['line']} {schedule['zone']}", schedule["zone"]

    def clean(self, value: Any) -> Cron | None:
        text = super().clean(value)
        try:
            return read(text, self.widget.default_zone) if text else None
        except BadSchedule as error:
            raise forms.ValidationError(str(error)) from error


class Previewable(forms.ModelForm):
    """Without JavaScript, the Preview button posts the form, which comes back as it was typed and unsaved."""

    def is_valid(self) -> bool:
        if "_preview" not in self.data:
            return super().is_valid()
        for name in self.errors.keys() - {"cron"}:
            del self.errors[name]
        return False
