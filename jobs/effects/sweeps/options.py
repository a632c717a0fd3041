"""The arguments of one `run.sweep`, checked."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from celery.exceptions import SoftTimeLimitExceeded

from teei.jobs import db
from teei.jobs.effects import functions, keys
from teei.jobs.effects.sweeps.rows import Page, Rows
from teei.jobs.errors import GiveUp, RetryLater, Snooze

#: Each thread holds a database connection.
MOST_THREADS = 64


@dataclass
class SweepOptions:
    job: str
    rows: Rows
    fn: Callable[[Any], Any]
    key: Callable[[Any], Any] | None
    name: str
    limit: int | None
    batch: int | None
    concurrency: int
    on_error: str

    def __post_init__(self) -> None:
        if not callable(self.fn) or functions.is_lazy(self.fn):
            raise TypeError(f"run.sweep calls an ordinary function with each row, and {self.fn!r} is not one.")
        if self.key is not None and not callable(self.key):
            raise TypeError(f"key={self.key!r} must be a function of a row, such as key=lambda row: row.pk.")
        if not isinstance(self.name, str) or len(self.name) > 200 or not self.name.isprintable():
            raise ValueError(f"name={self.name!r} must be one line of text, of at most 200 characters.")
        if self.limit is not None:
            require_count("limit", self.limit, 0)
        if self.batch is not None:
            require_count("batch", self.batch, 1)
        require_count("concurrency", self.concurrency, 1, MOST_THREADS)
        self.on_error = str(self.on_error).strip().lower()
        if self.on_error not in ("stop", "continue"):
            raise ValueError(f'on_error={self.on_error!r} must be "stop" or "continue".')

    @property
    def title(self) -> str:
        return f"sweep {self.name!r}" if self.name else "the sweep"

    def digest(self, item: Any, tenant: str | None = None) -> str:
        assert self.key
        return keys.effect(self.key(item), self.name, tenant)

    def done_before(self, page: Page) -> set[str]:
        """The rows whose key is committed. Only a shortcut: the unique index decides for the others."""
        if not (self.key and page):
            return set()
        digests = {}
        for id, item in page.items():
            try:
                digests[id] = self.digest(item)
            except Exception as error:
                if not is_about_the_row(error):  # One that is will be raised again, in the row's own turn.
                    raise
        known = keys.known(self.job, digests.values())
        return {id for id, digest in digests.items() if digest in known}


def require_count(argument: str, value: Any, least: int, most: int = 2**31 - 1) -> None:
    if isinstance(value, bool) or not isinstance(value, int) or not least <= value <= most:
        raise ValueError(f"{argument}={value!r} must be a whole number from {least} to {most:,}.")


def is_about_the_row(error: Exception) -> bool:
    """False for an error that any other row would have met as well, or that is meant for the run."""
    if isinstance(error, db.OUTAGE):
        return not db.is_outage(error)
    return not isinstance(error, SoftTimeLimitExceeded | GiveUp | RetryLater | Snooze)
