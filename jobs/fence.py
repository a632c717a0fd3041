"""The fenced transaction: the only place where an attempt's effects commit."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from django.db.transaction import TransactionManagementError
from psycopg.pq import TransactionStatus

from teei.jobs import db, keys, prepared
from teei.jobs.errors import Fenced
from teei.jobs.ledger.hold import Hold

# The lock holds off whatever would raise the fence until this transaction ends; the tag lets the owner end it if the
# process freezes. Inserting into the gate queues a trigger that checks the deadline at COMMIT itself.
HELD = """
WITH held AS (
    SELECT deadline, set_config('application_name', %(tag)s, true) FROM teei_jobs_ticket
    WHERE run_id = %(run)s AND fence = %(fence)s AND coalesce(deadline > clock_timestamp(), true)
    FOR KEY SHARE
), gate AS (
    INSERT INTO teei_jobs_gate SELECT deadline FROM held WHERE %(gated)s
)"""

ENTER = " SELECT '' AS fresh FROM held"

# In a fixed order, so that two batches with keys in common wait for each other instead of deadlocking.
TAKE_KEYS = f""", fresh AS (
    INSERT INTO teei_jobs_key (job, digest, run_id, created_at)
    SELECT {keys.ROOT}, digest, %(run)s, statement_timestamp()
    FROM {{source}}, unnest(%(digests)s::uuid[]) AS digest ORDER BY digest
    ON CONFLICT DO NOTHING RETURNING digest
)"""
FRESH = "(SELECT replace(string_agg(digest::text, ' '), '-', '') FROM fresh) AS fresh"

ENTER_WITH_KEYS = f"{TAKE_KEYS.format(source='held')} SELECT {FRESH} FROM held"

_inside: ContextVar[Hold | None] = ContextVar("teei_fenced_by", default=None)


def inside(hold: Hold) -> bool:
    """Whether this thread is in one of the attempt's fenced transactions."""
    return _inside.get() is hold


@contextmanager
def transaction(hold: Hold, digests: Sequence[str] = ()) -> Iterator[set[str]]:
    """Commit the block only if `hold` is still valid, together with the given keys. Yields those that are new."""
    with entered(hold, ENTER_WITH_KEYS if digests else ENTER, may_roll_back=not digests, digests=array(digests)) as row:
        yield set((row["fresh"] or "").split())


@contextmanager
def entered(hold: Hold, sql: str, /, *, may_roll_back: bool = False, **params: Any) -> Iterator[dict[str, Any]]:
    """A fenced transaction whose first statement, a `statement`, does the caller's bookkeeping too."""
    with db.atomic():
        row = statement(hold, sql, **params)
        token = _inside.set(hold)
        try:
            yield row
        finally:
            _inside.reset(token)
        _require_intact(may_roll_back)


def statement(hold: Hold, sql: str, /, **params: Any) -> dict[str, Any]:
    """Run `sql`, which goes on from `HELD` and selects one row from `held`. Alone, it is a fenced transaction."""
    rows = prepared.rows(
        HELD + sql, run=hold.run_id, fence=hold.fence, tag=hold.tag, gated=not hold.borrowed, job=hold.job, **params
    )
    if not rows:
        raise Fenced
    return rows[0]


def array(digests: Iterable[str]) -> str:
    return "{" + ",".join(digests) + "}"


def require_outside(hold: Hold, what: str, why: str) -> None:
    if inside(hold) or (db.connection().in_atomic_block and not hold.borrowed):
        raise TransactionManagementError(
            f"{what} cannot be called inside a transaction: {why}. Move it out of run.atomic(), run.once(), "
            "transaction.atomic() or the sweep that surrounds it."
        )


def _require_intact(may_roll_back: bool) -> None:
    """Django rolls such a transaction back without a word, and the job would go on as if it had taken effect."""
    connection = db.connection()
    aborted = (
        connection.connection is None or connection.connection.info.transaction_status != TransactionStatus.INTRANS
    )
    if aborted or (connection.needs_rollback and not may_roll_back):
        raise TransactionManagementError(
            "This transaction cannot commit: an error inside it was caught, or it was marked for rollback. Let the "
            "error through, or put the query that may fail in a `with transaction.atomic():` of its own."
        )
