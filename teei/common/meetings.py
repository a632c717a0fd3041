from datetime import datetime, timedelta
from typing import Any, ClassVar, Self
from uuid import uuid4

from django.conf import settings
from django.core import signing
from django.db import models
from django.urls import reverse

from jobs.outbox import send_mail
from teei.common.people import Person
from teei.services.video import Video

DOORS_OPEN = timedelta(minutes=15)
OVERRUN = timedelta(minutes=15)
ROLES = ("host", "guest")

# A reminder is due while the time left is in its range, so a late booking gets only the one that still makes sense.
REMINDERS = {"day": (timedelta(hours=1), timedelta(days=1)), "hour": (timedelta(0), timedelta(hours=1))}

join_links = signing.Signer(salt="teei.join")


class Status(models.TextChoices):
    REQUESTED = "requested"
    CONFIRMED = "confirmed"
    DECLINED = "declined"
    CANCELLED = "cancelled"
    ATTENDED = "attended"
    NO_SHOW = "no-show", "No-show"
    NO_ROOM = "no-room", "Had no room"


class Meetings(models.QuerySet[Any]):
    def confirmed(self) -> Self:
        return self.filter(status=Status.CONFIRMED)

    def with_people(self) -> Self:
        return self.select_related(*self.model.people.values())

    def to_remind(self, kind: str, now: datetime) -> Self:
        least, most = REMINDERS[kind]
        return self.confirmed().filter(starts_at__gt=now + least, starts_at__lte=now + most).with_people()

    def to_settle(self, now: datetime) -> Self:
        return self.confirmed().filter(ends_at__lte=now - OVERRUN).with_people()


class Meeting(models.Model):
    """A video call between a host and a guest: a lesson, or a mentoring session."""

    people: ClassVar[dict[str, str]]  # For each role, the field that holds the person.
    noun: ClassVar[str]

    starts_at = models.DateTimeField()
    ends_at = models.DateTimeField()
    status = models.CharField(max_length=10, choices=Status, default=Status.CONFIRMED)
    room_name = models.UUIDField(default=uuid4, editable=False)
    room_url = models.CharField("room", max_length=2000, blank=True)
    host_joined_at = models.DateTimeField(null=True, blank=True)
    guest_joined_at = models.DateTimeField(null=True, blank=True)

    class Meta:
        abstract = True
        ordering = ["-starts_at"]
        indexes = [models.Index(fields=["status", "starts_at"], name="%(class)s_by_status")]
        constraints = [
            models.CheckConstraint(
                condition=models.Q(ends_at__gt=models.F("starts_at")),
                name="%(class)s_ends_after_it_starts",
                violation_error_message="It must end after it starts.",
            )
        ]

    def __str__(self) -> str:
        return f"{self.person('guest')} with {self.person('host')}"

    def person(self, role: str) -> Person:
        return getattr(self, self.people[role])

    def change(self, expected: Status, **values: Any) -> bool:
        """A conditional UPDATE: of two changes made at the same moment, the later one finds no row."""
        changed = type(self)._default_manager.filter(pk=self.pk, status=expected).update(**values)
        if changed:
            for name, value in values.items():
                setattr(self, name, value)
        return bool(changed)

    def key(self, role: str, kind: str) -> str:
        return f"{self._meta.model_name}-{self.pk}:{self.person(role).key}:{kind}"

    def notify(self, role: str, template: str, kind: str = "") -> None:
        other = self.person("guest" if role == "host" else "host")
        letter = self.person(role).letter(template, meeting=self, other=other, role=role, link=self.join_link(role))
        send_mail(letter, key=self.key(role, kind or template))

    def open_room(self, video: Video) -> None:
        self.change(Status.CONFIRMED, room_url=video.create_room(self.room_name, closes_at=self.ends_at + OVERRUN))

    def join_link(self, role: str) -> str:
        return settings.SITE_URL + reverse("join", args=[join_links.sign(f"{self._meta.label}:{self.pk}:{role}")])

    def is_open(self, now: datetime) -> bool:
        return self.status == Status.CONFIRMED and self.starts_at - DOORS_OPEN <= now < self.ends_at

    def join(self, role: str, now: datetime) -> None:
        if not getattr(self, f"{role}_joined_at"):
            self.change(Status.CONFIRMED, **{f"{role}_joined_at": now})

    def settle(self) -> None:
        absent = [role for role in ROLES if not getattr(self, f"{role}_joined_at")]
        if not absent:
            self.change(Status.CONFIRMED, status=Status.ATTENDED)
        elif not self.room_url:  # We gave them nowhere to go, so nobody is blamed.
            self.change(Status.CONFIRMED, status=Status.NO_ROOM)
        elif self.change(Status.CONFIRMED, status=Status.NO_SHOW):
            for role in absent:
                self.notify(role, "no_show")
