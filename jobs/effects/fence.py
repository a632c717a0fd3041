"""The fenced transaction: the only place where an attempt's effects commit."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from django.db import Error
from django.db.transaction import TransactionManagementError
from psycopg.pq import TransactionStatus

from teei.jobs import db
from teei.jobs.effects import blame, witness
from teei.jobs.errors import Fenced
from teei.jobs.ledger.claim import Claim

ENTER = "SELECT '' AS fresh WHERE teei_jobs_fence_v1(%(run)s, %(fence)s::int, %(checks_deadline)s)"

ENTER_WITH_KEYS = """
SELECT teei_jobs_take_keys_v1(%(run)s, %(job)s, %(digests)s::uuid[]) AS fresh
WHERE teei_jobs_fence_v1(%(run)s, %(fence)s::int, %(checks_deadline)s)
"""

#: Tries at opening a transaction whose key another has committed since its snapshot. The second sees that key.
OPENINGS = 3

_inside: ContextVar[Claim | None] = ContextVar("teei_fenced_by", default=None)


def inside(claim: Claim) -> bool:
    """Whether this thread is in one of the attempt's fenced transactions."""
    return _inside.get() is claim


@contextmanager
def transaction(claim: Claim, digests: Sequence[str] = ()) -> Iterator[set[str]]:
    """Commit the block only if `hold` is still valid, together with the given keys. Yields those that are new."""
    with entered(claim, ENTER_WITH_KEYS if digests else ENTER, may_roll_back=not digests, digests=digests) as row:
        yield set(row["fresh"].split())


@contextmanager
def entered(claim: Claim, sql: str, /, *, may_roll_back: bool = False, **params: Any) -> Iterator[dict[str, Any]]:
    """A fenced transaction whose first statement, a `statement`, does the caller's bookkeeping too."""
    for tries_left in reversed(range(OPENINGS)):
        row = None
        try:
            with db.atomic():
                row = statement(claim, sql, **params)
                token = _inside.set(claim)
                try:
                    yield row
                except Error as error:  # Under SERIALIZABLE, what the fence has read may fail any later statement.
                    blame.note(error, is_ours=db.sqlstate(error) == db.NOT_SERIALIZABLE)
                    raise
                finally:
                    _inside.reset(token)
                _require_intact(may_roll_back)
            return
        except Error as error:
            blame.note(error, is_ours=True)
            if row is not None or not (tries_left and may_try_again(error)):
                raise


def may_try_again(error: BaseException) -> bool:
    """Whether a whole transaction was rolled back only because of its isolation level."""
    return db.sqlstate(error) == db.NOT_SERIALIZABLE and not db.connection().in_atomic_block


def statement(claim: Claim, sql: str, /, digests: Collection[str] | None = None, **params: Any) -> dict[str, Any]:
    """Run `sql`, which calls fence_v1.sql and gives one row if that holds. Alone, it is a fenced transaction."""
    with witness.present.writing("keys" if digests else "bookkeeping", digests or ()):
        rows = db.call(
            sql,
            run=claim.run_id,
            fence=claim.fence,
            job=claim.job,
            checks_deadline=not claim.borrowed,
            digests=None if digests is None else array(digests),
            **params,
        )
    if not rows:
        raise Fenced
    return rows[0]


def array(digests: Iterable[str]) -> str:
    return "{" + ",".join(digests) + "}"


def require_outside(claim: Claim, what: str, why: str) -> None:
    if inside(claim) or (db.connection().in_atomic_block and not claim.borrowed):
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
