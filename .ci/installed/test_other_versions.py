"""Real beats and workers on the lowest versions that pyproject.toml allows, and on Django 6."""

import os
import subprocess
import sys

import pytest
from installing import ROOT

pytestmark = pytest.mark.xdist_group("names and versions")


def passes(*arguments):
    environment = {name: value for name, value in os.environ.items() if not name.startswith("PYTEST_")}
    command = [sys.executable, ROOT / "scripts/matrix", "--processes", "0", *arguments]
    return subprocess.run(command, env=environment).returncode == 0


def test_the_short_selection_passes_on_the_oldest_versions():
    assert passes("oldest", "--short")


def test_the_backend_for_djangos_tasks_passes_on_django_6():
    assert passes("celery-5.6", "--", "tests/backend")
