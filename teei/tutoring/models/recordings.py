from datetime import datetime, timedelta
from typing import Self

from django.db import models
from django.utils import timezone

from teei.services.video import Video
from teei.tutoring.models.bookings import Booking

RETENTION = timedelta(days=30)


class Recordings(models.QuerySet):
    def past_retention(self, now: datetime) -> Self:
        kept = self.filter(deleted_at=None, on_hold=False)
        return kept.filter(booking__ends_at__lte=now - RETENTION).select_related("booking")


class Recording(models.Model):
    """The video service holds the file. The row stays afterwards, as the record of its deletion."""

    booking = models.OneToOneField(Booking, models.PROTECT)
    on_hold = models.BooleanField(default=False, help_text="Keep it past retention, such as for a safeguarding review.")
    deleted_at = models.DateTimeField(null=True, editable=False)

    objects = Recordings.as_manager()

    def __str__(self) -> str:
        return f"Recording of {self.booking}"

    def erase(self, video: Video) -> None:
        # The row goes first, so that a hold placed since it was read is seen. A failed call rolls it back.
        if Recording.objects.filter(pk=self.pk, deleted_at=None, on_hold=False).update(deleted_at=timezone.now()):
            video.delete_recording(self.booking.room_name)
