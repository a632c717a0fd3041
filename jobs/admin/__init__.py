"""Takes the place of django-celery-beat's admin. Only Django's admin imports this package."""

from django.contrib import admin
from django.db import connections

# Importing it registers its classes, so ours replace them whichever app comes first in INSTALLED_APPS.
from django_celery_beat import admin as stock
from django_celery_beat.models import ClockedSchedule, CrontabSchedule, IntervalSchedule, PeriodicTask, SolarSchedule

from teei.jobs import conf, db
from teei.jobs.admin.schedules import CrontabAdmin, ScheduleAdmin
from teei.jobs.admin.tasks import PeriodicTaskAdmin

__all__ = ["CrontabAdmin", "PeriodicTaskAdmin"]


def replace_stock_admin(site: admin.AdminSite) -> None:
    """A model that the project has unregistered, or given an admin of its own, is left as it is."""
    for model, theirs, ours in (
        (PeriodicTask, stock.PeriodicTaskAdmin, PeriodicTaskAdmin),
        (CrontabSchedule, stock.CrontabScheduleAdmin, CrontabAdmin),
        (IntervalSchedule, stock.IntervalScheduleAdmin, ScheduleAdmin),
        (SolarSchedule, stock.SolarScheduleAdmin, ScheduleAdmin),
        (ClockedSchedule, stock.ClockedScheduleAdmin, ScheduleAdmin),
    ):
        if site.is_registered(model) and type(site.get_model_admin(model)) is theirs:
            site.unregister(model)
            site.register(model, ours)


# Without PostgreSQL there is no ledger to show, and the stock pages still work.
if conf.database() in connections and not db.unfit():
    replace_stock_admin(admin.site)
