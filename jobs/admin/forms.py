"""The forms that edit a periodic task, and the schedule rows that tasks share."""

from collections.abc import Iterator
from datetime import datetime, timedelta
from functools import cached_property
from typing import Any, cast

from django import forms
from django.contrib.admin.widgets import AdminTextareaWidget
from django_celery_beat import admin as stock
from django_celery_beat.models import CrontabSchedule, PeriodicTask

from teei.jobs import db
from teei.jobs.admin import cautions, cronfield
from teei.jobs.admin.cronfield import CronField, Previewable
from teei.jobs.admin.merging import MergingForm
from teei.jobs.schedule import cron_text, reading, rows
from teei.jobs.schedule.clamping import YEARS
from teei.jobs.text import some

OTHER_KINDS = ("interval", "solar", "clocked")
LONGEST_INTERVAL = timedelta(seconds=2**31)
CALL = {"regtask", "task", "args", "kwargs"}
TIMING = {"cron", *OTHER_KINDS, "start_time", "expires", "one_off"}


class RowForm(MergingForm):
    def clean(self) -> dict[str, Any]:
        for name in self.changed_data:
            if _is_absurd(self.cleaned_data.get(name)):
                optional = "" if self.fields[name].required else ", or leave it empty"
                self.add_error(name, f"That is too far away. Give a year from {YEARS[0]} to {YEARS[-1]}{optional}.")
        return super().clean() or self.cleaned_data


class Limits(forms.Form):
    """The fields beside a cron line that bear on its preview. One that is half typed counts as empty."""

    start_time = forms.SplitDateTimeField(required=False)
    expires = forms.SplitDateTimeField(required=False)
    one_off = forms.BooleanField(required=False)

    @classmethod
    def of(cls, data: Any) -> dict[str, Any]:
        (form := cls(data)).full_clean()
        return {name: value for name, value in form.cleaned_data.items() if not _is_absurd(value)}


def _is_absurd(value: object) -> bool:
    return isinstance(value, datetime) and value.year not in YEARS


class PeriodicTaskForm(Previewable, RowForm, stock.PeriodicTaskForm):
    cron = CronField(required=False)
    why = forms.CharField(
        label="Reason",
        max_length=1000,
        required=False,
        widget=forms.TextInput({"class": "vTextField"}),
        help_text="Stored with your name beside what you change.",
    )

    class Meta(stock.PeriodicTaskForm.Meta):
        widgets = {"description": AdminTextareaWidget({"rows": 3})}
        help_texts = {"last_run_at": "When its schedule last made a run."}

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.fields["task"].widget.attrs["class"] = "vTextField"
        schedule = rows.read([self.instance.pk])[0].fields["schedule"] if self.instance.pk else None
        cast(CronField, self.fields["cron"]).start_from(schedule)
        self.fields["cron"].widget.limits = Limits.of(self.data) if self.is_bound else self.initial

    def clean_regtask(self) -> str:
        """Its list takes any value, which stands in for `task`."""
        return self.fields["task"].clean(self.cleaned_data["regtask"])

    def clean_args(self) -> str:
        return self._checked("args")

    def clean_kwargs(self) -> str:
        return self._checked("kwargs")

    def clean_headers(self) -> str:
        return self._checked("headers")

    def clean_description(self) -> str:
        return self.cleaned_data["description"].replace("\r\n", "\n")

    def clean(self) -> dict[str, Any]:
        self.cleaned_data.setdefault("task", "")
        data = super().clean() or {}
        chosen = [kind for kind in ("cron", *OTHER_KINDS) if data.get(kind)]
        if len(chosen) > 1:
            self.add_error(chosen[-1], f"A task has one schedule. Clear this, or the {chosen[0]} schedule.")
        elif not chosen and not self.errors.keys() & {"cron", *OTHER_KINDS}:
            self.add_error("cron", "Type a cron line, or choose an interval, a solar event or a clocked time.")
        if not self.errors:
            self._check_call(data)
        # The model's own validation wants to see a crontab. The real one is found or added on saving.
        cron, crontab_id = data.get("cron"), self.instance.crontab_id
        self.instance.crontab = CrontabSchedule(crontab_id, **cronfield.as_columns(cron)) if cron else None
        return data

    def validate_unique(self) -> None:
        if not self.errors:  # Else the model would repeat our errors, about a field that this form does not have.
            super().validate_unique()

    def cautions(self) -> list[str]:
        """The one thing that cannot be undone by a second edit."""
        if self.instance.enabled and self._starts_or_changes(TIMING):
            return list(cautions.about_running_at_once(self.instance, db.now()))
        return []

    def warnings(self) -> Iterator[str]:
        """About what this save has changed, or set going."""
        if self._starts_or_changes(CALL):
            yield from cautions.about_call(self.instance, db.now())
        if self._starts_or_changes(TIMING):
            yield from cautions.about_expiry(self.instance, db.now())

    def store(self, *also: str) -> None:
        """Never edits a crontab: other tasks may share it."""
        task: PeriodicTask = self.instance
        retimed = not task.pk or bool({"cron", *OTHER_KINDS}.intersection(self.changed_data))
        if (cron := self.cleaned_data["cron"]) and retimed:
            task.crontab_id = rows.Writer().columns({"schedule": cron_text.as_schedule(cron)})["crontab_id"]
        super().store("date_changed", *["crontab"] * retimed, *["task"] * ("regtask" in self.changed_data), *also)

    def _starts_or_changes(self, names: set[str]) -> bool:
        return bool({*names, *["enabled"] * self.instance.enabled}.intersection(self.changed_data))

    def _checked(self, name: str) -> str:
        text = self.cleaned_data[name] or rows.JSON_TEXT[name]
        try:
            reading.parsed({name: text}, name)
        except reading.BrokenRow as error:
            raise forms.ValidationError(str(error)) from error
        return text

    def _check_call(self, data: dict[str, Any]) -> None:
        current = {
            field.name: getattr(self.instance, field.name)
            for field in self.instance._meta.fields
            if not field.is_relation
        }
        try:
            reading.call({**current, **data}, None)
        except reading.BrokenRow as error:
            raise forms.ValidationError(f"This task could not run. {error}") from error


class ScheduleForm(RowForm):
    """An edit here retimes every task that has this row."""

    @cached_property
    def tasks(self) -> list[PeriodicTask]:
        return list(self.instance.periodictask_set.order_by("name")) if self.instance.pk else []

    def clean(self) -> dict[str, Any]:
        data = super().clean()
        every, period = data.get("every"), data.get("period")
        if every and period and every >= LONGEST_INTERVAL / timedelta(**{period: 1}):
            self.add_error("every", "An interval may be 68 years at most.")
        return data

    def cautions(self) -> list[str]:
        if not self.changed_data:
            return []
        found, now = [], db.now()
        if len(self.tasks) > 1:
            found.append(
                f"{len(self.tasks):,} tasks share this {self.instance._meta.model_name.removesuffix('schedule')} "
                f"schedule, and all would change: {some([task.name for task in self.tasks], 12)}. "
                "To change one, edit that task."
            )
        if "clocked_time" in self.changed_data:
            for task in self.tasks:  # Each has this form's instance, with its new time, as its schedule.
                found += [f"{task.name}: {each}" for each in cautions.about_running_at_once(task, now) if task.enabled]
        return found[:12]

    def agreed_to(self) -> object:
        return [task.pk for task in self.tasks]


class CrontabForm(Previewable, ScheduleForm):
    cron = CronField(required=True)

    class Meta:
        model = CrontabSchedule
        fields = ()

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        schedule = cronfield.of_crontab(self.instance) if self.instance.pk else None
        cast(CronField, self.fields["cron"]).start_from(schedule)

    def clean(self) -> dict[str, Any]:
        if cron := self.cleaned_data.get("cron"):
            for column, value in cronfield.as_columns(cron).items():
                setattr(self.instance, column, value)
        return self.cleaned_data

    def store(self, *also: str) -> None:
        super().store(*(*rows.CRON, "timezone") * bool(self.changed_data), *also)
