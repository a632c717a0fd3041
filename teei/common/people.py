from typing import Any

from django.core.mail import EmailMessage
from django.db import models
from django.utils import timezone
from timezone_field import TimeZoneField

from teei.common.mail import compose


class Person(models.Model):
    name = models.CharField(max_length=100)
    email = models.EmailField(unique=True)
    time_zone = TimeZoneField(default="UTC")

    class Meta:
        abstract = True
        ordering = ["name"]

    def __str__(self) -> str:
        return self.name

    def clean(self) -> None:
        self.email = self.email.lower()  # Or one person could be entered twice, and get everything twice.

    @property
    def key(self) -> str:
        """This person, as part of a key. It outlasts a change of address."""
        return f"{self._meta.model_name}-{self.pk}"

    def letter(self, template: str, **context: Any) -> EmailMessage:
        """An email to this person, with its times in their own zone."""
        with timezone.override(self.time_zone):
            return compose(template, to=[self.email], person=self, **context)
