from collections.abc import Iterable, Mapping
from datetime import datetime, timedelta
from typing import Any, Self

from django.conf import settings
from django.db import models
from django.utils import timezone

from teei.common.mail import compose
from teei.jobs.outbox import send_mail

# After an outage every job is stale for a moment. One that still is at the monitor's next round is worth a person.
ESCALATE_AFTER = timedelta(minutes=4)


class Feature(models.TextChoices):
    DIGEST = "digest", "Tutors' daily digest"
    LIFECYCLE_EMAILS = "lifecycle-emails", "Delivery of lifecycle emails"
    PUSH = "push", "Push messages"
    RECORDING_DELETION = "recording-deletion", "Deletion of old recordings"
    WIN_BACK = "win-back", "Winning back lapsed learners"


class FeatureFlag(models.Model):
    feature = models.CharField(max_length=30, choices=Feature, unique=True)
    on = models.BooleanField(
        default=True, help_text="Takes effect at each job's next run. A feature with no flag is on."
    )

    def __str__(self) -> str:
        return self.get_feature_display()


class StaleJobs(models.QuerySet["StaleJob"]):
    def open(self) -> Self:
        return self.filter(recovered_at=None)

    def note(self, verdicts: Iterable[Mapping[str, Any]], now: datetime) -> list[str]:
        """Opens a row for each job that has gone stale, closes those of the rest, and returns the stale names."""
        stale = {verdict["name"]: verdict["reason"] for verdict in verdicts if is_stale(verdict)}
        self.open().exclude(name__in=stale).update(recovered_at=now)
        rows = [StaleJob(name=name, reason=stale[name], noticed_at=now) for name in sorted(stale)]
        StaleJob.objects.bulk_create(rows, ignore_conflicts=True)
        return sorted(stale)

    def to_escalate(self, now: datetime) -> Self:
        programmes = models.Q(name__startswith="tutoring-") | models.Q(name__startswith="mentorship-")
        return self.open().filter(programmes, escalated_at=None, noticed_at__lte=now - ESCALATE_AFTER)


def is_stale(verdict: Mapping[str, Any]) -> bool:
    never_ran = verdict["state"] == "unknown" and verdict["severity"] == "critical"
    return never_ran or verdict["state"] == "overdue"


class StaleJob(models.Model):
    """A spell during which a job did not run when it should have."""

    name = models.TextField()
    reason = models.TextField()
    noticed_at = models.DateTimeField()
    escalated_at = models.DateTimeField(null=True)
    recovered_at = models.DateTimeField(null=True)

    objects = StaleJobs.as_manager()

    class Meta:
        constraints = [
            models.UniqueConstraint(fields=["name"], condition=models.Q(recovered_at=None), name="stale_once_at_a_time")
        ]

    def __str__(self) -> str:
        return self.name

    def escalate(self) -> None:
        StaleJob.objects.filter(pk=self.pk, escalated_at=None).update(escalated_at=timezone.now())
        send_mail(compose("escalation", to=settings.ESCALATION_EMAILS, stale=self), key=f"stale-job-{self.pk}")
