"""The arguments of one `run.sweep`, checked."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from celery.exceptions import SoftTimeLimitExceeded

from teei.jobs import db, keys
from teei.jobs.errors import GiveUp, RetryLater
from teei.jobs.fence import array
from teei.jobs.sweeps.rows import Page, Rows

#: Each thread holds a database connection.
MOST_THREADS = 64

KNOWN = f"""
SELECT replace(digest::text, '-', '') AS digest FROM teei_jobs_key
WHERE job = {keys.ROOT} AND digest = ANY(%(digests)s::uuid[])
"""


@dataclass
class Terms:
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
        lazy = (inspect.iscoroutinefunction, inspect.isgeneratorfunction, inspect.isasyncgenfunction)
        if not callable(self.fn) or any(is_lazy(self.fn) for is_lazy in lazy):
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

    def digest(self, item: Any) -> str:
        assert self.key
        return keys.effect(self.key(item), self.name)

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
        known = {row["digest"] for row in db.rows(KNOWN, job=self.job, digests=array(digests.values()))}
        return {id for id, digest in digests.items() if digest in known}


def require_count(argument: str, value: Any, least: int, most: int = 2**31 - 1) -> None:
    if isinstance(value, bool) or not isinstance(value, int) or not least <= value <= most:
        raise ValueError(f"{argument}={value!r} must be a whole number from {least} to {most:,}.")


def is_about_the_row(error: Exception) -> bool:
    """False for an error that any other row would have met as well, or that is meant for the run."""
    if isinstance(error, db.OUTAGE):
        # A value too large, a lock refused, or a statement cancelled: the server is there, and said no to this one.
        return (getattr(error.__cause__, "sqlstate", None) or "").startswith(("54", "55P03", "57014"))
    return not isinstance(error, SoftTimeLimitExceeded | GiveUp | RetryLater)
