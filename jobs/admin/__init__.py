"""Takes the place of django-celery-beat's admin. A project without Django's admin never imports this package."""

from django.contrib import admin
from django.db import connections

# Importing it registers its classes, so ours replace them whichever app comes first in INSTALLED_APPS.
from django_celery_beat import admin as stock
from django_celery_beat.models import ClockedSchedule, CrontabSchedule, IntervalSchedule, PeriodicTask, SolarSchedule

from teei.jobs import conf, db
from teei.jobs.admin.schedules import CrontabAdmin, ScheduleAdmin
from teei.jobs.admin.tasks import PeriodicTaskAdmin

__all__ = ["CrontabAdmin", "PeriodicTaskAdmin", "register"]

_ADMINS = (
    (PeriodicTask, stock.PeriodicTaskAdmin, PeriodicTaskAdmin),
    (CrontabSchedule, stock.CrontabScheduleAdmin, CrontabAdmin),
    (IntervalSchedule, stock.IntervalScheduleAdmin, ScheduleAdmin),
    (SolarSchedule, stock.SolarScheduleAdmin, ScheduleAdmin),
    (ClockedSchedule, stock.ClockedScheduleAdmin, ScheduleAdmin),
)


def register(site: admin.AdminSite) -> None:
    """Put the schedule pages on a site. A model that has an admin of the project's own there keeps it."""
    for model, theirs, _ in _ADMINS:
        if not site.is_registered(model):
            site.register(model, theirs)
    replace_stock_admin(site)


def replace_stock_admin(site: admin.AdminSite) -> None:
    """A model that the project has unregistered, or given an admin of its own, is left as it is."""
    if conf.database() not in connections or db.unfit():
        return  # Without PostgreSQL there is no ledger to show, and the stock pages still work.
    for model, theirs, ours in _ADMINS:
        if site.is_registered(model) and type(site.get_model_admin(model)) is theirs:
            site.unregister(model)
            site.register(model, ours)


replace_stock_admin(admin.site)
