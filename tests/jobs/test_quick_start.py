"""The quick start's settings, pasted at the end of a project's own."""

import pytest

from tests.support.manual import snippet

DJANGO = ["django.contrib.contenttypes", "django.contrib.auth"]


@pytest.mark.parametrize(
    "apps",
    [DJANGO, [*DJANGO, "django_celery_beat"], (*DJANGO, "django_celery_beat.apps.BeatConfig")],
    ids=["without django-celery-beat", "with it", "with its AppConfig, in a tuple"],
)
def test_the_settings_work_whatever_is_installed_already(cluster, apps):
    exec(snippet("quickstart.md", "JOBS_ARMED ="), project := {"INSTALLED_APPS": apps[:]})
    done = cluster.run("jobs", "plan", **{name: value for name, value in project.items() if name.isupper()})
    assert done.returncode == 0, done.stderr
