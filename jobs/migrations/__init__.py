"""The first migration says `import jobs.models.runs`, and a released migration is never edited.

Where a project has a `jobs` of its own, that line would import theirs. So the file is loaded here, before Django asks
for it, with an `import` for which the short name always means this package.
"""

import builtins
import sys
from importlib import import_module
from importlib.util import find_spec, module_from_spec
from types import ModuleType
from typing import Any


def _import(name: str, *more: Any) -> ModuleType:
    if name.startswith("jobs."):
        import_module(f"teei.{name}")
        return import_module("teei.jobs")
    return builtins.__import__(name, *more)


_spec = find_spec(f"{__name__}.0001_initial")
assert _spec and _spec.loader
_first = module_from_spec(_spec)
vars(_first)["__builtins__"] = {**vars(builtins), "__import__": _import}
_spec.loader.exec_module(_first)
sys.modules[_spec.name] = _first
