"""The forms that edit a periodic task and a crontab."""

from typing import Any, cast

from django import forms
from django.contrib.admin.widgets import AdminTextareaWidget
from django_celery_beat import admin as stock
from django_celery_beat.models import CrontabSchedule, PeriodicTask

from teei.jobs import conf
from teei.jobs.admin import cronfield
from teei.jobs.admin.cronfield import CronField, Previewable
from teei.jobs.schedule import reading, rows

OTHER_KINDS = ("interval", "solar", "clocked")


class PeriodicTaskForm(Previewable, stock.PeriodicTaskForm):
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

    def clean_args(self) -> str:
        return self._clean_json("args") if self.cleaned_data["args"] else "[]"

    def clean_kwargs(self) -> str:
        return self._clean_json("kwargs") if self.cleaned_data["kwargs"] else "{}"

    def clean_headers(self) -> str:
        return self._clean_json("headers") if self.cleaned_data["headers"] else "{}"

    def clean_description(self) -> str:
        # A browser sends CRLF and the field trims, either of which would look like an override of a pinned text.
        typed, stored = self.cleaned_data["description"], self.instance.description
        return stored if typed.splitlines() == stored.strip().splitlines() else typed.replace("\r\n", "\n")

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
        cron = data.get("cron")
        self.instance.crontab = CrontabSchedule(**cronfield.as_columns(cron)) if cron else None
        return data

    def validate_unique(self) -> None:
        if not self.errors:  # Else the model would repeat our errors, about a field that this form does not have.
            super().validate_unique()

    def store(self) -> None:
        """Never edits a crontab: other tasks may share it."""
        task: PeriodicTask = self.instance
        if cron := self.cleaned_data["cron"]:
            task.crontab_id = rows.Writer().columns({"schedule": cronfield.as_schedule(cron)})["crontab_id"]
        # Only what was changed: the owner writes this row too, and a form rounds times to the second.
        columns = {field.name for field in task._meta.concrete_fields}
        changed = {"task", "crontab", "date_changed", *self.changed_data} & columns
        task.save(using=conf.database(), update_fields=changed if task.pk else None)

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


class CrontabForm(Previewable):
    cron = CronField(required=True)
    change_all = forms.BooleanField(label="Change every task listed below", required=False)

    class Meta:
        model = CrontabSchedule
        fields = ()

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        schedule = cronfield.of_crontab(self.instance) if self.instance.pk else None
        cast(CronField, self.fields["cron"]).start_from(schedule)

    def clean(self) -> dict[str, Any]:
        if cron := self.cleaned_data.get("cron"):
            sharing = self.instance.periodictask_set.count() if self.instance.pk else 0
            if sharing > 1 and "cron" in self.changed_data and not self.cleaned_data.get("change_all"):
                self.add_error(
                    None, f"{sharing} tasks share this crontab. Confirm that all should change, or edit one task."
                )
            for column, value in cronfield.as_columns(cron).items():
                setattr(self.instance, column, value)
        return self.cleaned_data
