"""What the watchdog remembers. No verdict reads any of it."""

from datetime import datetime, timedelta

from django.db import models
from django.db.models import Q

from teei.health.causes import Cause, Severity
from teei.jobs import conf
from teei.jobs.models import base


class Model(base.Model):
    class Meta(base.Model.Meta):
        abstract = True
        app_label = "teei_health"


class Incident(Model):
    """One stretch of one problem, as one deployment's watchdogs saw it."""

    deployment = models.TextField()
    key = models.TextField()
    name = models.TextField()
    cause = models.TextField(choices=Cause)
    severity = models.TextField(choices=Severity)
    reason = models.TextField()
    affected = models.JSONField(default=list, help_text="The names of the jobs that it has held up.")

    opened_at = models.DateTimeField()
    clear_since = models.DateTimeField(null=True, help_text="It is still open, but has not been seen since then.")
    closed_at = models.DateTimeField(null=True)

    announced = models.TextField(choices=Severity, default=Severity.OK, help_text="The worst that an alert has said.")
    alerted_at = models.DateTimeField(null=True)
    reminders = models.IntegerField(default=0)

    acknowledged_at = models.DateTimeField(null=True)
    acknowledged_by = models.TextField(default="")
    silenced_until = models.DateTimeField(null=True)
    silenced_by = models.TextField(default="")
    note = models.TextField(default="")

    class Meta(Model.Meta):
        default_permissions = ("view",)
        permissions = [("handle_incident", "Can acknowledge and silence incidents")]
        constraints = [
            models.UniqueConstraint(
                fields=["deployment", "key"], condition=Q(closed_at=None), name="teei_one_open_incident"
            )
        ]
        indexes = [models.Index(fields=["key", "opened_at"], name="teei_incident_by_key")]

    def __str__(self) -> str:
        return f"{self.name}: {self.get_cause_display()}"

    @classmethod
    def here(cls) -> models.QuerySet["Incident"]:
        return cls.objects.filter(deployment=conf.deployment()).order_by("-opened_at", "-pk")

    @property
    def advice(self) -> str:
        return Cause(self.cause).advice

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

    class Meta(Model.Meta):
        ordering = ["created_at", "pk"]
        indexes = [models.Index(fields=["channel"], condition=Q(next_try_at__isnull=False), name="teei_alert_unsent")]

    def __str__(self) -> str:
        return self.title

    @property
    def abandoned(self) -> bool:
        return self.sent_at is None and self.next_try_at is None


class Watch(Model):
    """A deployment's watchdogs take turns by locking its row."""

    ALIVE_FOR = timedelta(minutes=2)

    deployment = models.TextField(primary_key=True)
    last_pass = models.DateTimeField(null=True)

    @classmethod
    def last_pass_here(cls) -> datetime | None:
        return cls.objects.filter(pk=conf.deployment()).values_list("last_pass", flat=True).first()


class Overview(Watch):
    """Has no rows of its own: the admin's index lists only models, and this puts the dashboard on it."""

    class Meta:
        proxy = True
        default_permissions = ()
        verbose_name_plural = "overview"
