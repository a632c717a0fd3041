"""What the watchdog remembers. No verdict reads any of it."""

from datetime import datetime, timedelta
from typing import Any

from django.db import models
from django.db.models import Exists, OuterRef, Q

from teei.health.causes import Cause, Severity
from teei.jobs import conf
from teei.jobs.models import base


class Model(base.Model):
    class Meta(base.Model.Meta):
        abstract = True
        app_label = "teei_health"


class Incident(Model):
    """One stretch of one problem, as one deployment's watchdogs saw it."""

    #: However many jobs it holds up, its row stays small.
    MOST_AFFECTED = 1000

    deployment = models.TextField()
    key = models.TextField(help_text="Its problem's. It changes when a job's trouble gains or loses company.")
    shared_key = models.TextField(default="", db_default="", help_text="Its job and error, if several tasks had them.")
    alert_key = models.TextField(default="", db_default="", help_text="The key that its alerts have, if not `key`.")
    name = models.TextField()
    cause = models.TextField(choices=Cause)
    severity = models.TextField(choices=Severity)
    reason = models.TextField()
    affected = models.JSONField(default=list, help_text="The names of the jobs that it has held up.")

    opened_at = models.DateTimeField()
    clear_since = models.DateTimeField(null=True, help_text="It is still open, but has not been seen since then.")
    closed_at = models.DateTimeField(null=True)
    # With no constraint, since release 1 prunes incidents without knowing of this.
    merged_into = models.ForeignKey(
        "self", null=True, related_name="+", on_delete=models.DO_NOTHING, db_constraint=False, db_index=False
    )

    announced = models.TextField(choices=Severity, default=Severity.OK, help_text="The worst that an alert has said.")
    alerted_at = models.DateTimeField(null=True)
    reminders = models.IntegerField(default=0)

    acknowledged_at = models.DateTimeField(null=True)
    acknowledged_by = models.TextField(default="")
    silenced_until = models.DateTimeField(null=True)
    silenced_by = models.TextField(default="")
    note = models.TextField(default="", help_text="Release 1's, which kept no author.")
    notes = models.JSONField(default=list, db_default=[], help_text="Each has `verb`, `who`, `at` and `text`.")

    class Meta(Model.Meta):
        default_permissions = ("view",)
        permissions = [("handle_incident", "Can acknowledge and silence incidents")]
        constraints = [
            models.UniqueConstraint(
                fields=["deployment", "key"], condition=Q(closed_at=None), name="teei_one_open_incident"
            )
        ]
        indexes = [
            models.Index(fields=["key", "opened_at"], name="teei_incident_by_key"),
            models.Index(fields=["shared_key", "opened_at"], name="teei_incident_by_shared_key"),
            models.Index(fields=["silenced_until"], name="teei_incident_silenced"),
        ]

    def __str__(self) -> str:
        return f"{self.name}: {self.get_cause_display()}"

    @classmethod
    def here(cls) -> models.QuerySet["Incident"]:
        return cls.objects.filter(deployment=conf.deployment()).order_by("-opened_at", "-pk")

    @classmethod
    def silences(cls, now: datetime) -> models.QuerySet["Incident"]:
        """One for each silenced problem, open or not: a problem that comes back takes its silence along."""
        later = cls.here().filter(opened_at__gt=OuterRef("opened_at"))
        return cls.here().filter(
            ~Exists(later.filter(key=OuterRef("key"))),
            ~Exists(later.filter(shared_key=OuterRef("shared_key")).exclude(shared_key="")),
            silenced_until__gt=now,
        )

    def of_this_problem(self) -> models.QuerySet["Incident"]:
        """Itself, and the other times that its problem came, the latest first."""
        return self.here().filter(Q(key=self.key) | (Q(shared_key=self.shared_key) if self.shared_key else Q()))

    @property
    def advice(self) -> str:
        return Cause(self.cause).advice if self.cause in Cause.values else ""

    @property
    def ended_at(self) -> datetime | None:
        """When its problem went. One that keeps coming back is closed some minutes after that."""
        return self.clear_since or self.closed_at

    @property
    def signed_notes(self) -> list[dict[str, Any]]:
        return [{**note, "at": datetime.fromisoformat(note["at"])} for note in self.notes]

    @property
    def key_in_alerts(self) -> str:
        return self.alert_key or self.key

    def is_silenced(self, now: datetime) -> bool:
        return self.silenced_until is not None and self.silenced_until > now


class Alert(Model):
    """One message for one channel, stored before it is sent."""

    class Kind(models.TextChoices):
        OPENED = "opened"
        ESCALATED = "escalated"
        REMINDER = "reminder"
        RECOVERED = "recovered"
        TEST = "test"
        SUMMARY = "summary"

    incident = models.ForeignKey(Incident, null=True, related_name="alerts", on_delete=models.CASCADE)
    deployment = models.TextField()
    kind = models.TextField(choices=Kind)
    title = models.TextField()
    message = models.JSONField()
    channel = models.TextField(help_text="A digest of its address, which may be a secret.")
    channel_label = models.TextField()

    created_at = models.DateTimeField()
    next_try_at = models.DateTimeField(null=True, help_text="Null once it is sent or abandoned.")
    sent_at = models.DateTimeField(null=True)
    tries = models.IntegerField(default=0)
    error = models.TextField(default="")
    summarised = models.BooleanField(default=False, db_default=False, help_text="It went as a line of a summary.")
    holds_channel = models.BooleanField(
        default=False, db_default=False, help_text="The channel asked to be sent nothing until `next_try_at`."
    )

    class Meta(Model.Meta):
        ordering = ["created_at", "pk"]
        indexes = [
            models.Index(fields=["channel"], condition=Q(next_try_at__isnull=False), name="teei_alert_unsent"),
            models.Index(fields=["channel", "sent_at"], name="teei_alert_by_channel"),
        ]

    def __str__(self) -> str:
        return self.title

    @property
    def abandoned(self) -> bool:
        return self.sent_at is None and self.next_try_at is None


class Watch(Model):
    """A deployment's watchdogs take turns by locking its row."""

    ALIVE_FOR = timedelta(minutes=2)
    #: A watchdog of release 1 would take each shared incident apart again. It stands by while `last_pass` is less than
    #: `ALIVE_FOR` ahead of its clock, so we write that column this far ahead, and the true time in `passed_at`.
    LEAD = timedelta(seconds=90)

    deployment = models.TextField(primary_key=True)
    last_pass = models.DateTimeField(null=True)
    passed_at = models.DateTimeField(null=True)
    channels = models.JSONField(null=True, help_text="The label of each of the watchdog's channels, by its digest.")

    @classmethod
    def here(cls) -> "Watch":
        return cls.objects.filter(pk=conf.deployment()).first() or cls(conf.deployment())

    @classmethod
    def last_pass_here(cls) -> datetime | None:
        return cls.here().latest

    @property
    def latest(self) -> datetime | None:
        """The last pass of a watchdog of any release."""
        return self.passed_at if self.passed_at and self.last_pass == self.passed_at + self.LEAD else self.last_pass

    def record_pass(self, now: datetime, channels: dict[str, str]) -> None:
        self.passed_at, self.last_pass, self.channels = now, now + self.LEAD, channels
        self.save()


class Overview(Watch):
    """Has no rows of its own: the admin's index lists only models, and this puts the dashboard on it."""

    class Meta:
        proxy = True
        default_permissions = ()
        verbose_name_plural = "overview"
