from datetime import datetime, timedelta
from typing import Any, ClassVar, Self
from uuid import uuid4

from django.conf import settings
from django.core import signing
from django.db import models, transaction
from django.db.models import Q, Value
from django.db.models.functions import Coalesce
from django.urls import reverse
from django.utils import timezone

from teei.common.calendar import ENDS_AFTER_IT_STARTS, LIVE, NOT_AGES_AWAY, Status
from teei.common.people import Person
from teei.jobs import Handle
from teei.jobs.outbox import send_mail
from teei.services.video import Video

DOORS_OPEN = timedelta(minutes=15)
OVERRUN = timedelta(minutes=15)
RESEND_AFTER = timedelta(minutes=1)
ROLES = ("host", "guest")

# A reminder is due while the time left is in its range, so a late booking gets only the one that still makes sense.
REMINDERS = {"day": (timedelta(hours=1), timedelta(days=1)), "hour": (timedelta(0), timedelta(hours=1))}

join_links = signing.Signer(salt="teei.join")


class Meetings(models.QuerySet[Any]):
    def live(self) -> Self:
        return self.filter(status__in=LIVE)

    def confirmed(self) -> Self:
        return self.filter(status=Status.CONFIRMED)

    def with_people(self) -> Self:
        return self.select_related(*self.model.people.values())

    def to_remind(self, kind: str, slot: datetime) -> Self:
        """The slot says which are due. The clock only drops those for which a late run is too late."""
        least, most = REMINDERS[kind]
        return self.confirmed().filter(starts_at__gt=timezone.now() + least, starts_at__lte=slot + most).with_people()

    def without_room(self) -> Self:
        return self.confirmed().filter(room_url="", ends_at__gt=timezone.now())

    def with_idle_room(self, now: datetime) -> Self:
        """Whether or not we have its address: the service may have made a room whose reply we never stored."""
        raise NotImplementedError

    def with_link_on_its_way(self, now: datetime) -> Self:
        either = Q(host_link_mail__isnull=False) | Q(guest_link_mail__isnull=False)
        return self.confirmed().filter(either, starts_at__gt=now + DOORS_OPEN)

    def forget_links_of(self, person: Person) -> int:
        """For a change of address: what went to the old one may never have reached them."""
        return sum(
            self.confirmed()
            .filter(**{field: person})
            .update(**{f"{role}_link_mail": None, f"{role}_told_in_time": False})
            for role, field in self.model.people.items()
            if isinstance(person, self.model._meta.get_field(field).related_model)
        )

    def to_settle(self, now: datetime) -> Self:
        return self.confirmed().filter(ends_at__lte=now - OVERRUN).with_people()


class Meeting(models.Model):
    """A video call between a host and a guest: a lesson, or a mentoring session.

    It is stored by `book` and changed by `move`. Both end in `follow_up`, so mail, openings and rooms always follow.
    """

    people: ClassVar[dict[str, str]]  # For each role, the field that holds the person.
    noun: ClassVar[str]

    starts_at = models.DateTimeField()
    ends_at = models.DateTimeField()
    status = models.CharField(max_length=10, choices=Status, default=Status.CONFIRMED)
    room_name = models.UUIDField(default=uuid4, editable=False)
    room_url = models.CharField("room", max_length=2000, blank=True)
    room_made_at = models.DateTimeField(null=True, editable=False)
    room_deleted_at = models.DateTimeField(null=True, blank=True)
    host_joined_at = models.DateTimeField(null=True, blank=True)
    guest_joined_at = models.DateTimeField(null=True, blank=True)
    # The outbox's run for the latest mail with this person's link, until that is seen to have left in time.
    host_link_mail = models.UUIDField(null=True, editable=False)
    guest_link_mail = models.UUIDField(null=True, editable=False)
    host_told_in_time = models.BooleanField(default=False, db_default=False, editable=False)
    guest_told_in_time = models.BooleanField(default=False, db_default=False, editable=False)
    links_resent_at = models.DateTimeField(null=True, editable=False)
    # It broke a rule of the calendar before that was a constraint, and is exempt so that it can still be called off.
    predates_rules = models.BooleanField(default=False, db_default=False, editable=False)

    objects = Meetings.as_manager()

    class Meta:
        abstract = True
        ordering = ["-starts_at"]
        indexes = [models.Index(fields=["status", "starts_at"], name="%(class)s_by_status")]
        constraints: ClassVar[list[models.BaseConstraint]] = [ENDS_AFTER_IT_STARTS, NOT_AGES_AWAY]

    def __str__(self) -> str:
        return f"{self.person('guest')} with {self.person('host')}"

    def person(self, role: str) -> Person:
        return getattr(self, self.people[role])

    @property
    def row(self) -> Meetings:
        return type(self).objects.filter(pk=self.pk)

    # Its place in the calendar

    def clashes(self) -> dict[str, "Meeting"]:
        """By role, another meeting that this person has at the same time."""
        others = type(self).objects.live().filter(starts_at__lt=self.ends_at, ends_at__gt=self.starts_at)
        found = {role: others.filter(**{self.people[role]: self.person(role)}).exclude(pk=self.pk) for role in ROLES}
        return {role: other for role in ROLES if (other := found[role].first())}

    def validate_constraints(self, exclude: Any = None) -> None:
        """Leaves out the exclusion constraints. Forms explain those by `clashes`, which names the other meeting."""
        super().validate_constraints({*(exclude or ()), *self.people.values()})

    def lock_calendars(self) -> None:
        """Until the transaction ends, so that a clash can be explained before the constraint has to refuse it."""
        for person in map(self.person, ROLES):
            type(person)._default_manager.select_for_update(no_key=True).get(pk=person.pk)

    @transaction.atomic
    def book(self) -> bool:
        """Stores a new meeting, unless one of the two is booked already."""
        self.lock_calendars()
        if self.clashes():
            return False
        self.save()
        self.take_opening()
        if self.status in LIVE and self.ends_at > timezone.now():
            self.follow_up()
        return True

    def cancel(self) -> bool:
        return self.move(Status.CONFIRMED, Status.CANCELLED)

    @transaction.atomic
    def move(self, expected: Status, status: Status, template: str = "called_off") -> bool:
        if moved := self.change(expected, status=status):
            self.follow_up(template)
        return moved

    def change(self, expected: Status, **values: Any) -> bool:
        """A conditional UPDATE: of two changes made at the same moment, the later one finds no row."""
        changed = self.row.filter(status=expected).update(**values)
        if changed:
            for name, value in values.items():
                setattr(self, name, value)
        return bool(changed)

    def follow_up(self, called_off: str = "called_off") -> None:
        """All that goes with the status that it has just been given."""
        match self.status:
            case Status.REQUESTED:
                self.notify("host", "requested")
            case Status.CONFIRMED:
                self.order_room()
                for role in ROLES:
                    self.send_link(role, "confirmed")
            case Status.DECLINED | Status.CANCELLED:  # The status itself puts its room in `with_idle_room`.
                self.free_opening()
                for role in ROLES:
                    self.notify(role, called_off)
            case Status.NO_SHOW:
                for role in filter(self.told_in_time, self.absent()):
                    self.notify(role, "no_show")

    def take_opening(self) -> None:
        """For a programme that has openings."""

    def free_opening(self) -> None:
        """For a programme that has openings."""

    # Mail and links

    def key(self, role: str, kind: str) -> str:
        return f"{self._meta.model_name}-{self.pk}:{self.person(role).key}:{kind}"

    def notify(self, role: str, template: str, kind: str = "") -> Handle:
        other = self.person("guest" if role == "host" else "host")
        letter = self.person(role).letter(template, meeting=self, other=other, role=role, link=self.join_link(role))
        return send_mail(letter, key=self.key(role, kind or template))

    def join_link(self, role: str) -> str:
        return settings.SITE_URL + reverse("join", args=[join_links.sign(f"{self._meta.label}:{self.pk}:{role}")])

    def send_link(self, role: str, template: str, kind: str = "") -> None:
        mail = self.notify(role, template, kind)
        if settings.SITE_URL:  # Or the mail has no link in it.
            self.note_links_sent()  # Before the earlier mail is forgotten.
            self.change(Status.CONFIRMED, **{f"{role}_link_mail": mail.id})

    @transaction.atomic
    def send_links(self) -> bool:
        """Once more, to both. A second press of the button within a minute sends nothing."""
        now = timezone.now()
        due = self.row.confirmed().filter(ends_at__gt=now).exclude(links_resent_at__gt=now - RESEND_AFTER)
        if not settings.SITE_URL or not due.update(links_resent_at=now):
            return False
        for role in ROLES:
            self.send_link(role, "confirmed", f"link:{now.isoformat()}")
        return True

    def link_outcome(self, role: str) -> str | None:
        """How the latest mail with the link ended, if there is one and it has."""
        mail = getattr(self, f"{role}_link_mail")
        return Handle(id=mail).outcome if mail else None

    def note_links_sent(self) -> None:
        """Queued is not sent: a link counts once the mail server is seen to have it, before the doors open."""
        for role in ROLES:
            if self.link_outcome(role) == "succeeded" and timezone.now() < self.opens_at:
                mail = f"{role}_link_mail"
                still_the_latest = self.row.confirmed().filter(**{mail: getattr(self, mail)})
                still_the_latest.update(**{mail: None, f"{role}_told_in_time": True})

    def told_in_time(self, role: str) -> bool:
        return getattr(self, f"{role}_told_in_time")

    # The room, and who came to it

    def order_room(self) -> None:
        raise NotImplementedError

    def open_room(self, video: Video) -> None:
        url = video.create_room(self.room_name, closes_at=self.ends_at + OVERRUN)
        # Whatever its status is by now: if it was cancelled meanwhile, the clean-up has this room still to delete.
        made_at = Coalesce("room_made_at", Value(timezone.now()))
        if not self.row.update(room_url=url, room_made_at=made_at, room_deleted_at=None):
            video.delete_room(self.room_name)

    def delete_room(self, video: Video) -> None:
        if self.row.filter(room_deleted_at=None).update(room_deleted_at=timezone.now()):
            video.delete_room(self.room_name)  # If this fails, the update above is rolled back.

    @property
    def opens_at(self) -> datetime:
        return self.starts_at - DOORS_OPEN

    def is_open(self, now: datetime) -> bool:
        return self.status == Status.CONFIRMED and self.opens_at <= now < self.ends_at

    def join(self, role: str, now: datetime) -> None:
        if role in self.absent():
            self.change(Status.CONFIRMED, **{f"{role}_joined_at": now})

    def absent(self) -> list[str]:
        return [role for role in ROLES if not getattr(self, f"{role}_joined_at")]

    def settle(self) -> None:
        if not self.absent():
            status = Status.ATTENDED
        elif not self.room_url or (self.room_made_at and self.room_made_at > self.starts_at):
            status = Status.NO_ROOM  # We gave them nowhere to go, so nobody is blamed.
        else:
            status = Status.NO_SHOW if any(map(self.told_in_time, self.absent())) else Status.NO_LINK
        self.move(Status.CONFIRMED, status)
