"""teei beside the pins of real projects: it resolves, and moves nothing that they have."""

import json
import os
import re
import subprocess
import sys

import pytest
from installing import uv

pytestmark = pytest.mark.xdist_group("names and versions")

PROJECTS = {
    "cookiecutter-django": ["celery==5.6.3", "flower==2.1.0", "sentry-sdk==2.68.0"],
    "saleor": ["sentry-sdk~=2.58", "redis>=5.0.1,<6", "django-celery-beat>=2.8.1"],
    "saleor with the extra": ["sentry-sdk~=2.58", "redis>=5.0.1,<6", "django-celery-beat>=2.8.1", "celery[redis]"],
    "paperless-ngx": ["celery[redis]~=5.6.2", "flower~=2.0.1", "redis~=5.2.1"],
    "defectdojo": ["celery==5.6.3", "whitenoise==5.2.0", "redis==8.0.1"],
}
#: With or without us, these pins alone get a Kombu that refuses their redis-py. We can only say so.
ALREADY_BROKEN = {"saleor": "Require 'celery[redis]'"}

CHECK = """
import django
from celery import Celery
from django.conf import settings
from django.core.management import call_command

settings.configure(
    INSTALLED_APPS=["django.contrib.contenttypes", "django_celery_beat", "teei.jobs", "teei.health"],
    DATABASES={"default": {"ENGINE": "django.db.backends.postgresql"}},
)
app = Celery(broker="redis+socket:///nowhere")
django.setup()
call_command("check", fail_level="WARNING")
"""


def versions(lines):
    return dict(line.split("==") for line in lines.splitlines() if "==" in line)


def resolve(requirements):
    return versions(uv("pip", "compile", "--no-header", "--no-annotate", "-", input="\n".join(requirements)))


def moved_by_pip(python, *requirements):
    """The installed packages that a plain `pip install` would replace."""
    pip = [sys.executable, "-m", "pip", "--disable-pip-version-check", "--python", python]
    report = json.loads(subprocess.check_output([*pip, "install", "-q", "--dry-run", "--report", "-", *requirements]))
    coming = {package["metadata"]["name"].lower().replace("_", "-") for package in report["install"]}
    return coming & versions(uv("pip", "freeze", "--python", python)).keys()


@pytest.mark.parametrize("project", PROJECTS)
def test_it_resolves_and_each_pin_gives_the_version_that_it_gave_without_us(project, wheel):
    without, beside = resolve(PROJECTS[project]), resolve([*PROJECTS[project], str(wheel)])
    pinned = [re.split(r"[^\w-]", pin)[0] for pin in PROJECTS[project]]
    assert [beside[name] for name in pinned] == [without[name] for name in pinned]


@pytest.mark.parametrize("project", PROJECTS)
def test_a_plain_install_moves_nothing_and_passes_our_checks(project, wheel, install, tmp_path):
    python = install(tmp_path / "venv", *PROJECTS[project])
    assert moved_by_pip(python, wheel) == set()

    before = versions(uv("pip", "freeze", "--python", python))
    install(tmp_path / "venv", wheel)
    assert before.items() < versions(uv("pip", "freeze", "--python", python)).items()

    checked = subprocess.run([python, "-I", "-c", CHECK], env={"PATH": os.defpath}, capture_output=True, text=True)
    if project in ALREADY_BROKEN:
        assert ALREADY_BROKEN[project] in checked.stderr
    else:
        assert checked.returncode == 0, checked.stderr


def test_a_higher_floor_would_be_noticed(install, tmp_path):
    pins, floor = PROJECTS["paperless-ngx"], "celery[redis]>=5.7"
    with pytest.raises(subprocess.CalledProcessError):
        resolve([*pins, floor])
    assert {"celery", "redis"} <= moved_by_pip(install(tmp_path / "venv", *pins), floor)
