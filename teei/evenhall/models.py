import uuid
from datetime import datetime
from typing import Any

from django.db import models
from django.utils import timezone


class Status(models.TextChoices):
    REFERRED = "referred"
    ENROLLED = "enrolled"
    COMPLETED = "completed"
    WITHDRAWN = "withdrawn"


class ReferralQuerySet(models.QuerySet["Referral"]):
    def open(self) -> "ReferralQuerySet":
        return self.filter(status__in=[Status.REFERRED, Status.ENROLLED])

    def stalest_first(self) -> "ReferralQuerySet":
        return self.order_by(models.F("asked_at").asc(nulls_first=True), "pk")


class Referral(models.Model):
    """A learner whom we sent to one of the partner's courses. The partner knows how far they have come."""

    reference = models.UUIDField(default=uuid.uuid4, unique=True, editable=False)
    learner = models.CharField(max_length=200)
    course = models.CharField(max_length=200)
    status = models.CharField(max_length=20, choices=Status, default=Status.REFERRED)
    asked_at = models.DateTimeField("last asked about", null=True, editable=False)

    objects = ReferralQuerySet.as_manager()

    def __str__(self) -> str:
        return f"{self.learner}, {self.course}"

    def as_json(self) -> dict[str, str]:
        return {"reference": str(self.reference), "learner": self.learner, "course": self.course, "status": self.status}


class Sync(models.Model):
    """One exchange with the partner. What we ask is stored first, so that a retry asks the very same."""

    MOST_REFERRALS = 2000

    slot = models.DateTimeField(unique=True)
    asked = models.JSONField()
    finished_at = models.DateTimeField(null=True)

    class Meta:
        ordering = ["-slot"]

    def __str__(self) -> str:
        return f"Sync of {self.slot:%Y-%m-%d %H:%M %Z}"

    @classmethod
    def begin(cls, slot: datetime) -> "Sync":
        def ask() -> list[dict[str, str]]:
            return [referral.as_json() for referral in Referral.objects.open().stalest_first()[: cls.MOST_REFERRALS]]

        cls.objects.get_or_create(slot=slot, defaults={"asked": ask})
        return cls.objects.get(slot=slot)  # Read back: PostgreSQL reorders JSON keys, and a retry will see its order.

    def statuses_in(self, result: Any) -> dict[str, Status]:
        """The usable answers in the partner's result: a known status, for a referral that we asked about."""
        entries = result.get("referrals") if isinstance(result, dict) else None
        answers = {
            str(entry.get("reference")).strip().lower(): str(entry.get("status")).strip().lower()
            for entry in (entries if isinstance(entries, list) else [])
            if isinstance(entry, dict)
        }
        references = [entry["reference"] for entry in self.asked]
        return {ref: Status(answers[ref]) for ref in references if answers.get(ref) in Status.values}

    def finish(self, statuses: dict[str, Status]) -> None:
        self.finished_at = timezone.now()
        self.save(update_fields=["finished_at"])
        sent = {entry["reference"]: entry["status"] for entry in self.asked}
        Referral.objects.filter(reference__in=sent).update(asked_at=self.finished_at)
        for referral in Referral.objects.filter(reference__in=statuses):
            before, after = sent[str(referral.reference)], statuses[str(referral.reference)]
            # Staff may have changed the referral since we asked, and then their word stands.
            if after != before and Referral.objects.filter(pk=referral.pk, status=before).update(status=after):
                self.changes.create(referral=referral, before=before, after=after)


class Change(models.Model):
    sync = models.ForeignKey(Sync, models.CASCADE, related_name="changes")
    referral = models.ForeignKey(Referral, models.CASCADE, related_name="changes")
    before = models.CharField(max_length=20, choices=Status)
    after = models.CharField(max_length=20, choices=Status)

    def __str__(self) -> str:
        return f"{self.before} to {self.after}"
