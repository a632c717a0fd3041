"""The processes: who owns the schedule, and which beats and workers are alive."""

from datetime import datetime, timedelta

from django.db import models

from teei.jobs.models.base import Model


class Node(Model):
    """A beat, or a worker's main process, as it last described itself."""

    #: A node reports every `REPORT_EVERY` seconds, and counts as gone after this long.
    ALIVE_FOR = timedelta(seconds=12)
    REPORT_EVERY = 3
    #: How long one whose session is missing has to answer. So it is found dead at least this long after it died.
    CHALLENGE = timedelta(seconds=1)

    class Kind(models.TextChoices):
        BEAT = "beat"
        WORKER = "worker"

    id = models.UUIDField(primary_key=True)
    kind = models.TextField(choices=Kind)
    name = models.TextField()
    deployment = models.TextField()
    owner = models.TextField(help_text="Its JOBS_OWNER.")
    armed = models.JSONField(null=True, help_text="Its JOBS_ARMED.")
    started_at = models.DateTimeField()
    last_seen = models.DateTimeField()
    stopped = models.BooleanField(default=False)
    has_session = models.BooleanField(null=True, help_text="Whether a session shows that it lives. Null for release 1.")
    died_at = models.DateTimeField(null=True, help_text="When it was found dead. It then counts as stopped.")
    host = models.TextField(null=True, help_text="Release 1 reports neither this nor its versions.")
    versions = models.JSONField(null=True, help_text="Of teei, Python, Django and Celery, by name.")
    broker_error = models.TextField(default="", help_text="Why it cannot reach the broker. A standby does not try.")

    table = models.TextField(default="", help_text="The digest of a beat's pinned table.")

    queues = models.JSONField(default=list)
    tasks = models.JSONField(default=list, help_text="The task names that a worker knows.")
    refused = models.JSONField(default=list, help_text="Those that are disarmed there, or another deployment's.")
    concurrency = models.IntegerField(default=0)
    demand = models.JSONField(null=True, help_text="What it has lately taken from its queues; see admission.Demand.")
    holds = models.JSONField(null=True, help_text="The runs whose messages it has fetched, and not finished with.")

    def __str__(self) -> str:
        return self.name

    @classmethod
    def alive(cls, now: datetime) -> models.QuerySet["Node"]:
        return cls.objects.filter(stopped=False, last_seen__gt=now - cls.ALIVE_FOR)


class Lease(Model):
    """The right to schedule: one row, or none if no beat has ever owned the schedule."""

    id = models.IntegerField(primary_key=True)
    node = models.UUIDField()
    name = models.TextField()
    fence = models.BigIntegerField(unique=True)  # Unique makes it a key: see Ticket.
    acquired_at = models.DateTimeField()
    last_seen = models.DateTimeField()
    expires_at = models.DateTimeField()
