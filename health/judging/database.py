"""What is wrong with the database. Whatever the kind, it is one incident, and hides all that follows from it."""

from teei.health.causes import Cause
from teei.health.judging.findings import Obstacle
from teei.health.wording import when
from teei.jobs import db
from teei.jobs.reports.database import Condition, Lock
from teei.jobs.text import summary

KEY = "database"

#: Errors of connecting have no SQLSTATE. These words are PostgreSQL's, PgBouncer's, psycopg's and our own.
SYMPTOMS = {
    "is out of connections": (
        "too many clients",
        "too many connections",
        "remaining connection slots",
        "no more connections allowed",
        "query_wait_timeout",
        "couldn't get a connection",
    ),
    "is silent": ("timeout expired", "timed out", "went silent"),
}
STATES = {
    db.READ_ONLY: "is read-only",
    "53100": "has a full disk",
    db.LOCKED: "is held up by a lock",
    db.CANCELLED: "is too slow",
}


def outage(found: Condition, *, has_owner: bool = True) -> Obstacle | None:
    if found.is_standby or found.is_read_only:
        why = "the server is a standby" if found.is_standby else "default_transaction_read_only is on"
        return _obstacle(f"the database is read-only ({why}), so no run can start or end")
    if found.lock:
        return _obstacle(_locked(found.lock))
    return shortage(found) if found.connections >= found.most_connections and not has_owner else None


def shortage(found: Condition) -> Obstacle | None:
    free = found.most_connections - found.connections
    if free > found.most_connections // 20 + 1:
        return None
    return _obstacle(
        f"the database is {'nearly ' * (free > 0)}out of connections, with {found.connections} in use and a limit of "
        f"{found.most_connections}: raise the limit, run fewer workers, or add PgBouncer"
    )


def refusal(error: Exception) -> str:
    """What an error says of the database."""
    named = (trouble for trouble, symptoms in SYMPTOMS.items() if any(words in str(error) for words in symptoms))
    return f"the database {STATES.get(db.sqlstate(error)) or next(named, 'cannot be reached')} ({summary(error)})"


def _locked(lock: Lock) -> str:
    who = ", ".join(
        f"{kind} {name!r}" for kind, name in [("user", lock.user), ("application", lock.application)] if name
    )
    holder = f"session {lock.pid}" + f" ({who})" * bool(who) if lock.pid else "a prepared transaction"
    since = f", in a transaction open since {when(lock.since)}" if lock.since else ""
    queue = f"; session {lock.wanted_by} waits for the whole table, and all others wait behind it" * bool(
        lock.wanted_by
    )
    return f"{'a row of ' * lock.is_row}the database's table {lock.table} is locked by {holder}{since}{queue}"


def _obstacle(clause: str) -> Obstacle:
    return Obstacle(Cause.DATABASE, clause, KEY, "Database")
