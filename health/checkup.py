"""Health as of now, with an answer even when the database has none."""

from django.db import ProgrammingError

from health import snapshot
from health.causes import Cause, Severity
from health.verdicts import Assessment, Problem, assess
from health.wording import sentence
from jobs import db
from jobs.text import summary

UNREADABLE = (*db.OUTAGE, ProgrammingError)


def checkup() -> Assessment:
    if unfit := db.unfit():
        return Assessment(None, [no_database(unfit)])
    try:
        return assess(snapshot.take())
    except UNREADABLE as error:
        if not db.connection().in_atomic_block:
            db.disconnect()
        return Assessment(None, [unreadable(error)])


def unreadable(error: Exception) -> Problem:
    trouble = "cannot be reached" if isinstance(error, db.OUTAGE) else "cannot be read, and may lack migrations"
    return no_database(f"the database {trouble} ({summary(error)})")


def no_database(clause: str) -> Problem:
    return Problem("database", "Database", Cause.DATABASE, Severity.CRITICAL, sentence(clause))
