from typing import Self

from django.core.mail import EmailMessage
from django.db import models
from django.utils import timezone

from teei.jobs.outbox import send_mail
from teei.tutoring.models.people import Learner


class LifecycleEmails(models.QuerySet["LifecycleEmail"]):
    def waiting(self) -> Self:
        return self.filter(state=LifecycleEmail.State.WAITING)

    def queue(self, learner: Learner, kind: str) -> "LifecycleEmail":
        """The words are fixed now, whatever happens to the template or the learner's name before it leaves."""
        letter = learner.letter(kind)
        return self.create(learner=learner, kind=kind, subject=letter.subject, body=letter.body)


class LifecycleEmail(models.Model):
    """Mail that can wait, and that a learner may refuse."""

    class Kind(models.TextChoices):
        WELCOME = "welcome"
        WIN_BACK = "win_back"

    class State(models.TextChoices):
        WAITING = "waiting"
        POSTED = "posted", "Handed to the outbox"
        DROPPED = "dropped", "No longer wanted"

    learner = models.ForeignKey(Learner, models.CASCADE)
    kind = models.CharField(max_length=10, choices=Kind)
    subject = models.TextField()
    body = models.TextField()
    state = models.CharField(max_length=10, choices=State, default=State.WAITING, db_index=True)
    queued_at = models.DateTimeField(default=timezone.now)

    objects = LifecycleEmails.as_manager()

    def __str__(self) -> str:
        return f"{self.get_kind_display()} for {self.learner}"

    def is_wanted(self) -> bool:
        if self.kind == self.Kind.WIN_BACK:
            return Learner.objects.lapsed(self.queued_at).filter(pk=self.learner_id).exists()
        return self.learner.wants_news

    def deliver(self) -> None:
        wanted = self.is_wanted()
        LifecycleEmail.objects.waiting().filter(pk=self.pk).update(
            state=self.State.POSTED if wanted else self.State.DROPPED
        )
        if wanted:
            send_mail(EmailMessage(self.subject, self.body, to=[self.learner.email]), key=f"lifecycle-{self.pk}")
