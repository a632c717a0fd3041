import json
from datetime import UTC, datetime, timedelta
from typing import Any
from urllib.parse import urlsplit

from django.conf import settings
from django.core.validators import URLValidator
from django.db import models
from django.utils import timezone
from django.utils.crypto import constant_time_compare, salted_hmac


class ServerQuerySet(models.QuerySet["Server"]):
    def due(self, at: datetime) -> "ServerQuerySet":
        return self.filter(enabled=True, due_at__lte=at).order_by("due_at", "pk")


class Server(models.Model):
    class Tier(models.IntegerChoices):
        """The value is the minutes between probes."""

        CRITICAL = 15, "Every 15 minutes"
        STANDARD = 60, "Hourly"
        BACKGROUND = 24 * 60, "Daily"

    name = models.CharField(max_length=200, unique=True)
    url = models.URLField("URL", max_length=2000, validators=[URLValidator(["http", "https"])])
    tier = models.PositiveIntegerField(choices=Tier, default=Tier.CRITICAL)
    enabled = models.BooleanField(default=True)
    due_at = models.DateTimeField("next due", default=timezone.now, editable=False)

    objects = ServerQuerySet.as_manager()

    class Meta:
        indexes = [models.Index(fields=["due_at", "id"], condition=models.Q(enabled=True), name="probes_due")]

    def __str__(self) -> str:
        return self.name

    @property
    def host(self) -> str:
        """All of the URL that is shown or copied, since the rest may hold a secret."""
        try:
            return urlsplit(self.url).hostname or ""
        except ValueError:  # An import or a script can store what the admin's form would refuse.
            return ""

    def due_after(self, moment: datetime) -> datetime:
        """Whole periods on from the last due time, so that lateness neither drifts nor piles up."""
        period = timedelta(minutes=self.tier)
        return self.due_at + period * (max((moment - self.due_at) // period, 0) + 1)

    def apply_tier(self) -> None:
        """A server that moved to a faster tier must not wait out the slower one."""
        latest = timezone.now() + timedelta(minutes=self.tier)
        Server.objects.filter(pk=self.pk, due_at__gt=latest).update(due_at=latest)


class Round(models.Model):
    """The servers that one run of the round took on."""

    id = models.UUIDField("run", primary_key=True)
    started_at = models.DateTimeField(db_index=True)
    servers = models.ManyToManyField(Server, related_name="rounds")
    cut_short = models.BooleanField(default=False, help_text="It was cancelled or lost, and finished afterwards.")

    def __str__(self) -> str:
        return f"Round of {self.started_at:%Y-%m-%d %H:%M:%S %Z}"

    def unprobed(self) -> ServerQuerySet:
        return Server.objects.due(self.started_at).filter(pk__in=self.servers.values("pk"))


class Snapshot(models.Model):
    """What one probe saw. It is signed, so that a later change to the row shows."""

    class State(models.TextChoices):
        UP = "up"
        DOWN = "down"
        REFUSED = "refused", "Not probed"

    server = models.ForeignKey(Server, models.PROTECT, related_name="snapshots", db_index=False)
    round = models.ForeignKey(Round, models.PROTECT, related_name="snapshots")
    due_at = models.DateTimeField()
    probed_at = models.DateTimeField(db_index=True)
    host = models.TextField()
    state = models.CharField(max_length=10, choices=State)
    status = models.PositiveSmallIntegerField("HTTP status", null=True)
    milliseconds = models.PositiveIntegerField()
    body_sha256 = models.CharField("SHA-256 of the body", max_length=64, blank=True)
    detail = models.TextField()
    signature = models.CharField(max_length=64)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["server", "due_at"], name="probes_one_snapshot_per_due_time")]

    def __str__(self) -> str:
        return f"{self.server}, due {self.due_at:%Y-%m-%d %H:%M:%S %Z}"

    def record(self) -> None:
        self.signature = self.signed_with(signing_keys()[0])
        self.save()
        server = Server.objects.select_for_update(no_key=True).get(pk=self.server_id)  # Its tier may have changed.
        if server.due_at == self.due_at:
            server.due_at = server.due_after(self.probed_at)
            server.save(update_fields=["due_at"])

    def is_genuine(self) -> bool:
        return any(constant_time_compare(self.signature, self.signed_with(key)) for key in signing_keys())

    def signed_with(self, key: str) -> str:
        times = [moment.astimezone(UTC).isoformat() for moment in (self.due_at, self.probed_at)]
        seen = [self.host, self.state, self.status, self.milliseconds, self.body_sha256, self.detail]
        facts = json.dumps([self.server_id, str(self.round_id), *times, *seen])
        return salted_hmac("teei.probes.snapshot", facts, secret=key, algorithm="sha256").hexdigest()


def signing_keys() -> list[Any]:
    return settings.PROBES_SIGNING_KEYS or [settings.SECRET_KEY, *settings.SECRET_KEY_FALLBACKS]
