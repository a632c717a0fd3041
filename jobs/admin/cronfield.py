"""One form field for a whole cron line and its zone, which shows what it means before it is saved."""

from collections.abc import Mapping
from itertools import islice
from typing import Any

from django import forms
from django.utils import timezone
from django_celery_beat.models import CrontabSchedule

from teei.jobs import db
from teei.jobs.schedule import rows
from teei.jobs.schedule.cron_text import read
from teei.jobs.schedule.slots import INSTANT
from teei.jobs.timetable import BadSchedule
from teei.jobs.timetable.cron import Cron
from teei.jobs.timetable.cronline import LONGEST_LINE

FIRINGS = 5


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
