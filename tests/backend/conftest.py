"""These tests need Django 6: `scripts/matrix celery-5.6 -- tests/backend`."""

import sys
from contextlib import nullcontext
from importlib import import_module, invalidate_caches
from itertools import count

import django
import pytest
from celery import current_app

from teei.jobs.policies import registry
from tests.support.unguarded import REMOVALS, replaced

SHOP = "tests.backend.shop"
TASKS = {"default": {"BACKEND": "jobs.backend.Backend", "QUEUES": ["default", "mail"]}}

REMOVALS["refusing a task that no worker finds"] = replaced("backend.declaring.obstacle", lambda _: None)
REMOVALS["reading the apps' modules"] = replaced("backend.finding._in_app", lambda *_: frozenset())
REMOVALS["storing an error's class"] = replaced("backend.performing.head_traceback", lambda *_: None)
REMOVALS["failing without a result"] = replaced("backend.performing._storable", lambda value, _: value)
REMOVALS["leaving the attempt"] = replaced("backend.performing._outside_the_attempt", nullcontext)

_apps = count()


class Unsupported(pytest.Module):
    def collect(self):
        pytest.skip("django.tasks came with Django 6.")


def pytest_pycollect_makemodule(module_path, parent):
    return Unsupported.from_parent(parent, path=module_path) if django.VERSION < (6,) else None


@pytest.fixture(autouse=True)
def project(settings, monkeypatch):
    """The shop is installed, and this process has yet to look for tasks. It forgets their jobs afterwards."""
    settings.TASKS = TASKS
    settings.INSTALLED_APPS = [*settings.INSTALLED_APPS, SHOP]
    for memory in ("declaring._tasks", "declaring._jobs", "interface._seen", "interface._broken"):
        monkeypatch.setattr(f"teei.jobs.backend.{memory}", {})
    monkeypatch.setattr(registry, "_loaded", set())
    yield
    for name in import_module("teei.jobs.backend.declaring")._jobs:
        for each in {name, *registry.policy(name).previous_names}:
            current_app.tasks.pop(each, None)


@pytest.fixture
def shop(project):
    return import_module(f"{SHOP}.tasks")


@pytest.fixture
def write_package(settings, tmp_path, monkeypatch):
    """Makes a package from `{path: source}`, and returns its name."""
    monkeypatch.syspath_prepend(tmp_path)
    names = []

    def write(files, *, installed=True, name=None):
        names.append(name := name or f"kiosk{next(_apps)}")
        for path, source in {"__init__.py": "", **files}.items():
            (file := tmp_path / name / path).parent.mkdir(parents=True, exist_ok=True)
            file.write_text(source)
        invalidate_caches()
        if installed:
            settings.INSTALLED_APPS = [*settings.INSTALLED_APPS, name]
        return name

    yield write
    for module in [module for module in sys.modules if module.partition(".")[0] in names]:
        del sys.modules[module]
