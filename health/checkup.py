"""Health as of now, with an answer even when the database has none."""

import logging
from contextlib import suppress

from django.db import Error, ProgrammingError

from teei.health.background import in_thread
from teei.health.causes import Cause, Severity
from teei.health.judging import database
from teei.health.verdicts import Assessment, Problem, assess
from teei.health.wording import sentence
from teei.jobs import db
from teei.jobs.reports import snapshot
from teei.jobs.reports.database import condition
from teei.jobs.text import summary

logger = logging.getLogger("health")

UNREADABLE = (*db.OUTAGE, ProgrammingError)
#: A database that takes longer than this to be read is as good as down.
LONGEST_LOOK = 20


def checkup(within: float | None = None) -> Assessment:
    """In a thread with its own connection: a frozen server enforces no timeout, and Django's pool may be empty."""
    if unfit := db.unfit():
        return Assessment(None, [no_database(unfit)])
    if db.connection().in_atomic_block:  # As in a user's test, whose rows another thread would not see.
        return _look()
    try:
        return in_thread(_look).result(within)
    except TimeoutError:
        return Assessment(None, [no_answer()])


def _look() -> Assessment:
    try:
        return assess(snapshot.take())
    except UNREADABLE as error:
        return Assessment(None, [blinded_by(error)])
    except Exception as error:  # Such as a task module that cannot be imported. A traceback would exit 1, a warning.
        logger.exception("Health cannot be judged.")
        return Assessment(None, [blinded_by(error)])


def blinded_by(error: Exception) -> Problem:
    if db.sqlstate(error) in (db.LOCKED, db.CANCELLED):
        with suppress(Error):  # As in a transaction of the caller's, which the error has ended.
            if lock := database.outage(condition()):
                return no_database(lock.clause)
    if isinstance(error, db.OUTAGE):
        return no_database(database.refusal(error))
    if isinstance(error, UNREADABLE):
        return no_database(f"the database cannot be read, and may lack migrations ({summary(error)})")
    reason = sentence(f"health cannot be judged: {summary(error)}")
    return Problem("database", "Health", Cause.BLIND, Severity.CRITICAL, reason)


def no_answer() -> Problem:
    return no_database(f"the database did not answer within {LONGEST_LOOK} s")


def no_database(clause: str) -> Problem:
    return Problem(database.KEY, "Database", Cause.DATABASE, Severity.CRITICAL, sentence(clause))
