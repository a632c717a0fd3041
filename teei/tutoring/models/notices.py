from datetime import datetime, timedelta
from typing import Self
from uuid import uuid4, uuid5

from django.db import models
from django.utils import timezone

from teei.common.calendar import AGES_AWAY
from teei.jobs.outbox import send_mail
from teei.services.push import DeviceGone, Push
from teei.tutoring.models.people import Learner, Tutor

# With less than this left of a notice, a push that fails goes by email, while there is time to act on it.
LAST_CHANCE = timedelta(minutes=30)


def in_an_hour() -> datetime:
    return timezone.now() + timedelta(hours=1)


class Notice(models.Model):
    """A tutor tells their followers that they are available now."""

    id = models.UUIDField(primary_key=True, default=uuid4, editable=False)
    tutor = models.ForeignKey(Tutor, models.CASCADE)
    until = models.DateTimeField(default=in_an_hour, help_text="Followers who were not reached by then are not told.")

    class Meta:
        verbose_name = "available-now notice"
        constraints = [models.CheckConstraint(condition=models.Q(until__lt=AGES_AWAY), name="notice_not_ages_away")]

    def __str__(self) -> str:
        return f"{self.tutor} is available for a lesson now"

    def audience(self) -> models.QuerySet[Learner]:
        return self.tutor.followers.filter(wants_news=True)

    def is_over(self) -> bool:
        return self.until <= timezone.now()

    def tell(self, learner: Learner, push: Push | None) -> None:
        if self.is_over():
            return
        if push and learner.device:
            PushMessage(notice=self, learner=learner).send(push)
        else:
            self.mail(learner)

    def mail(self, learner: Learner) -> None:
        send_mail(learner.letter("available_now", notice=self), key=f"notice-{self.pk}:{learner.key}")


class PushMessages(models.QuerySet):
    def failed(self) -> Self:
        return self.filter(state=PushMessage.State.FAILED).select_related("notice__tutor", "learner")


class PushMessage(models.Model):
    class State(models.TextChoices):
        SENT = "sent"
        FAILED = "failed", "Failed, to be retried"
        MAILED = "mailed", "Sent by email instead"
        ABANDONED = "abandoned"

    notice = models.ForeignKey(Notice, models.CASCADE, related_name="pushes")
    learner = models.ForeignKey(Learner, models.CASCADE)
    state = models.CharField(max_length=10, choices=State, db_index=True)
    error = models.TextField(blank=True)
    tried_at = models.DateTimeField(auto_now=True)

    objects = PushMessages.as_manager()

    def __str__(self) -> str:
        return f"Push to {self.learner}"

    def send(self, push: Push) -> None:
        # Named for the fact, not for this row: after a crash the row is made again, with another id.
        name = uuid5(self.notice.id, self.learner.key)
        try:
            push.send(name, self.learner.device, str(self.notice))
        except OSError as error:
            if isinstance(error, DeviceGone) or self.notice.until - timezone.now() < LAST_CHANCE:
                self.mail_instead(str(error))
            else:
                self.record(self.State.FAILED, str(error))
        else:
            self.record(self.State.SENT)

    def retry(self, push: Push | None) -> None:
        if self.notice.is_over() or not self.learner.wants_news:
            self.record(self.State.ABANDONED, self.error)
        elif push and self.learner.device:
            self.send(push)
        else:
            self.mail_instead(self.error)

    def mail_instead(self, error: str) -> None:
        self.notice.mail(self.learner)
        self.record(self.State.MAILED, error)

    def record(self, state: str, error: str = "") -> None:
        self.state, self.error = state, error
        self.save()
