import os
import time

from django.db import models
from django.db.models.functions import Now


class Member(models.Model):
    name = models.TextField(default="")
    visits = models.IntegerField(default=0)


class Note(models.Model):
    """An effect. It has no unique constraint, so a doubled one shows."""

    text = models.TextField()
    attempt = models.IntegerField(default=0)
    pid = models.IntegerField(default=os.getpid)
    at = models.DateTimeField(db_default=Now())

    @classmethod
    def write(cls, text, attempt=0):
        cls.objects.create(text=text, attempt=attempt)

    @classmethod
    def texts(cls):
        return list(cls.objects.order_by("pk").values_list("text", flat=True))


class Latch(models.Model):
    """Lets a test hold a job at a chosen point."""

    name = models.TextField(primary_key=True)

    @classmethod
    def open(cls, name):
        cls.objects.get_or_create(name=name)

    @classmethod
    def wait(cls, name):
        while not cls.objects.filter(name=name).exists():
            time.sleep(0.05)
