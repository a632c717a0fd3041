"""Which modules hold tasks. Every process works that out from the code alone, and never from a message or a row."""

import logging
import os
import re
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from types import ModuleType

from django.apps import apps
from django.tasks import Task

from teei.jobs.compat.tasks import this_app
from teei.jobs.text import summary

logger = logging.getLogger("jobs")

IMPORTS_THE_DECORATOR = re.compile(
    rb"^[ \t]*(from django\.tasks import (\([^)]*|.*)\btask\b|import django\.tasks\s|from django import .*\btasks\b)",
    re.MULTILINE,
)
#: Files and folders that a worker has no business importing, or that are large and hold no code.
PASSED_OVER = re.compile(r"tests?|test_.*|conftest|__main__|migrations|static|templates|locale|node_modules")


def modules() -> list[str]:
    config = this_app().conf
    named = ([names] if isinstance(names, str) else names or () for names in (config.imports, config.include))
    theirs = (app for app in apps.get_app_configs() if not app.name.startswith(("django.", "teei.jobs", "teei.health")))
    return sorted(set().union(*named, *(_in_app(app.name, app.path) for app in theirs)))


def import_all() -> tuple[list[ModuleType], dict[str, str]]:
    """The modules, and why each of the others failed. One that is broken must not keep a worker from the rest."""
    found, broken = [], {}
    for name in modules():
        try:
            found.append(this_app().loader.import_task_module(name))
        except (Exception, SystemExit) as error:
            logger.exception("%s cannot be imported, so this process knows none of its tasks.", name)
            broken[name] = summary(error)
    return found, broken


def tasks_in(module: ModuleType) -> list[Task]:
    # `isinstance` would ask a lazy object for its class, and so evaluate it.
    return [value for value in list(vars(module).values()) if issubclass(type(value), Task)]


@cache
def _in_app(package: str, path: str) -> frozenset[str]:
    found = set()
    for file in _sources(path):
        parts = file.relative_to(path).with_suffix("").parts
        if parts[0] == "tasks" or IMPORTS_THE_DECORATOR.search(file.read_bytes()):
            found.add(".".join([package, *parts]).removesuffix(".__init__"))
    return frozenset(found)


def _sources(path: str) -> Iterator[Path]:
    for folder, folders, files in os.walk(path):
        folders[:] = filter(_may_hold_tasks, folders)
        sources = (Path(folder, name) for name in files if name.endswith(".py") and _may_hold_tasks(name[:-3]))
        yield from (file for file in sources if os.access(file, os.R_OK))


def _may_hold_tasks(name: str) -> bool:
    return name.isidentifier() and not PASSED_OVER.fullmatch(name)
