"""Makes `jobs` and `health` other names for `teei.jobs` and `teei.health`, down to each submodule."""

import os
import sys
from importlib import import_module
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import module_from_spec
from pathlib import Path
from types import ModuleType
from typing import Any


def give(name: str) -> None:
    """Called by the module that Python found under a short name, to put the right one in its place."""
    if (spec := _of_the_project(name)) and spec.loader:
        sys.modules[name] = module_from_spec(spec)
        spec.loader.exec_module(sys.modules[name])
    else:
        ours = import_module(f"teei.{name}")
        sys.meta_path.insert(0, Submodules(name))
        sys.modules[name] = ours  # Last, since from here on another thread waits for nothing.


def _of_the_project(name: str) -> ModuleSpec | None:
    """A project that is installed as editable comes after site-packages, and must keep its name all the same.

    A folder with no `__init__.py` has no loader, and does not count: it may hold anything.
    """
    elsewhere = [entry for entry in sys.path if not _holds_teei(Path(entry))]
    finders = [finder for finder in sys.meta_path if hasattr(finder, "find_spec")]  # That of an old `six` has none.
    specs = (finder.find_spec(name, elsewhere if finder is PathFinder else None) for finder in finders)
    found = (spec for spec in specs if spec and spec.origin)
    # A finder that wraps Python's own, as pytest's does, searches the whole path and finds us again.
    return next((spec for spec in found if not any(map(_holds_teei, Path(spec.origin or "").parents[:2]))), None)


def _holds_teei(folder: Path) -> bool:
    """An editable install leaves the code in the checkout, and copies only the short names to site-packages."""
    # `Path.exists` would raise for a folder that we may not read, which Python's own search passes over.
    return os.path.exists(folder / "teei" / "short_names.py") or os.path.exists(folder / "jobs-stubs")


class Submodules(MetaPathFinder, Loader):
    """Without it Python would load each file a second time, and Django would find every model twice."""

    def __init__(self, package: str) -> None:
        self._prefix = f"{package}."

    def find_spec(self, name: str, path: Any, target: Any = None) -> ModuleSpec | None:
        if name.startswith(self._prefix) and PathFinder.find_spec(name, path):
            return ModuleSpec(name, self)
        return None

    def create_module(self, spec: ModuleSpec) -> ModuleType:
        module = import_module(f"teei.{spec.name}")
        spec.loader_state = module.__spec__
        return module

    def exec_module(self, module: ModuleType) -> None:
        assert module.__spec__
        module.__spec__ = module.__spec__.loader_state  # Python has just replaced it with the short name's.
