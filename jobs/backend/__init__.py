"""Django's `@task` as a job. Tasks are declared while apps load, so whatever needs models is imported late."""

import django

if django.VERSION < (6,):
    raise ImportError(
        f"teei.jobs.backend runs the tasks of django.tasks, which came with Django 6.0, and this is Django "
        f"{django.get_version()}. Upgrade Django, or use teei.jobs.job."
    )

from teei.jobs.backend.interface import Backend

__all__ = ["Backend"]
