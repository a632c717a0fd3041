"""Whose statement an error came from. An outage under one of ours is no failure of the job."""

from collections.abc import Iterator
from contextlib import contextmanager

from django.db import Error

from teei.jobs import db


@contextmanager
def ours() -> Iterator[None]:
    try:
        yield
    except Error as error:
        note(error, is_ours=True)
        raise


def note(error: Error, *, is_ours: bool) -> None:
    """The first word, which is the nearest to the statement, stands."""
    vars(error).setdefault("teei_is_ours", is_ours)


def is_our_outage(error: BaseException) -> bool:
    return getattr(error, "teei_is_ours", False) and (db.is_outage(error) or db.sqlstate(error) == db.LOCKED)
