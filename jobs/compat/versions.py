"""Which versions are installed, and which ones a piece of code suits."""

import logging
import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, cached_property
from importlib import metadata

logger = logging.getLogger("jobs")


@cache
def installed(package: str) -> str | None:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return None


def _numbers(version: str) -> tuple[int, ...]:
    """A pre-release counts as its release."""
    release = re.split(r"[^\d.]", version)[0]
    return (*map(int, re.findall(r"\d+", release)), 0, 0, 0)[:3]


@dataclass(frozen=True)
class Range:
    """The versions of a package from `lowest` up to, but not including, `below`."""

    package: str
    lowest: str
    below: str | None = None

    def __str__(self) -> str:
        return f"{self.package}>={self.lowest}" + (f",<{self.below}" if self.below else "")

    @property
    def found(self) -> str:
        version = installed(self.package)
        return f"{self.package} {version}" if version else f"no {self.package}"

    @property
    def too_old(self) -> bool:
        version = installed(self.package)
        return version is not None and _numbers(version) < _numbers(self.lowest)

    @property
    def too_new(self) -> bool:
        version = installed(self.package)
        return version is not None and self.below is not None and _numbers(version) >= _numbers(self.below)

    @property
    def holds(self) -> bool:
        return installed(self.package) is not None and not self.too_old and not self.too_new


@dataclass(frozen=True)
class Need:
    """Something undocumented that a promise depends on. A later minor release is trusted if `probe` finds it there."""

    purpose: str
    suits: Range
    probe: Callable[[], object]

    @property
    def is_met(self) -> bool:
        try:
            return not self.suits.too_old and not self.suits.too_new and bool(self.probe())
        except Exception:  # Whatever a changed library raises, the answer is no.
            return False


@dataclass(frozen=True)
class Optimisation:
    purpose: str
    suits: Range

    @cached_property
    def applies(self) -> bool:
        """If it does not, the first to ask has that logged."""
        if not self.suits.holds:
            logger.info(
                "Skipping an optimisation, %s: it suits %s, and this is %s.", self.purpose, self.suits, self.suits.found
            )
        return self.suits.holds
