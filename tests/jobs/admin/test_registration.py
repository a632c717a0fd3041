import subprocess
import sys

import pytest
from django.contrib import admin
from django_celery_beat import admin as stock
from django_celery_beat.models import CrontabSchedule, PeriodicTask

from teei.jobs.admin import CrontabAdmin, PeriodicTaskAdmin, register, replace_stock_admin

PROJECT = """
import sys, django
from django.conf import settings
engine, *apps = sys.argv[1:]
settings.configure(
    INSTALLED_APPS=["django.contrib.contenttypes", "django.contrib.auth", *apps],
    DATABASES={"default": {"ENGINE": f"django.db.backends.{engine}"}},
)
django.setup()
from django.contrib import admin
from django_celery_beat.models import PeriodicTask
print(type(admin.site.get_model_admin(PeriodicTask)).__module__)
"""


@pytest.mark.parametrize(
    ("project", "printed"),
    [
        ("postgresql jobs django_celery_beat django.contrib.admin", "teei.jobs.admin.tasks"),
        ("postgresql django.contrib.admin django_celery_beat jobs", "teei.jobs.admin.tasks"),
        ("sqlite3 django.contrib.admin django_celery_beat jobs", "django_celery_beat.admin"),
    ],
)
def test_which_admin_a_project_gets(project, printed):
    assert subprocess.check_output([sys.executable, "-c", PROJECT, *project.split()], text=True).strip() == printed


def test_a_projects_own_choices_are_left_alone():
    class Mine(stock.PeriodicTaskAdmin):
        pass

    site = admin.AdminSite()
    site.register(PeriodicTask, Mine)
    replace_stock_admin(site)
    assert isinstance(site.get_model_admin(PeriodicTask), Mine)
    assert not site.is_registered(CrontabSchedule)


def test_registering_adds_what_a_site_lacks_and_keeps_the_projects_own():
    class Mine(stock.PeriodicTaskAdmin):
        pass

    site = admin.AdminSite()
    site.register(PeriodicTask, Mine)
    register(site)
    assert type(site.get_model_admin(PeriodicTask)) is Mine
    assert type(site.get_model_admin(CrontabSchedule)) is CrontabAdmin


def test_registering_replaces_the_stock_pages_once():
    site = admin.AdminSite()
    site.register(PeriodicTask, stock.PeriodicTaskAdmin)
    register(site)
    ours = site.get_model_admin(PeriodicTask)
    register(site)
    assert type(ours) is PeriodicTaskAdmin
    assert site.get_model_admin(PeriodicTask) is ours
