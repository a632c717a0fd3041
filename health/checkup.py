"""Health as of now, with an answer even when the database has none."""

import logging

from django.db import ProgrammingError

from teei.health.causes import Cause, Severity
from teei.health.verdicts import Assessment, Problem, assess
from teei.health.wording import sentence
from teei.jobs import db
from teei.jobs.reports import snapshot
from teei.jobs.text import summary

logger = logging.getLogger("health")

UNREADABLE = (*db.OUTAGE, ProgrammingError)
#: A database that takes longer than this to be read is as good as down.
LONGEST_LOOK = 20


def checkup() -> Assessment:
    if unfit := db.unfit():
        return Assessment(None, [no_database(unfit)])
    try:
        return assess(snapshot.take())
    except UNREADABLE as error:
        if not db.connection().in_atomic_block:
            db.disconnect()
        return Assessment(None, [blinded_by(error)])
    except Exception as error:  # Such as a task module that cannot be imported. A traceback would exit 1, a warning.
        logger.exception("Health cannot be judged.")
        return Assessment(None, [blinded_by(error)])


def blinded_by(error: Exception) -> Problem:
    if isinstance(error, UNREADABLE):
        trouble = "cannot be reached" if isinstance(error, db.OUTAGE) else "cannot be read, and may lack migrations"
        return no_database(f"the database {trouble} ({summary(error)})")
    reason = sentence(f"health cannot be judged: {summary(error)}")
    return Problem("database", "Health", Cause.BLIND, Severity.CRITICAL, reason)


def no_answer() -> Problem:
    return no_database(f"the database did not answer within {LONGEST_LOOK} s")


def no_database(clause: str) -> Problem:
    return Problem("database", "Database", Cause.DATABASE, Severity.CRITICAL, sentence(clause))
