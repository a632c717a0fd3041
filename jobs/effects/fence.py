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
from teei.jobs.errors import Fenced, FlowError, Stopped
from teei.jobs.ledger.claim import Claim

ENTER = "SELECT '' AS fresh WHERE teei_jobs_fence_v1(%(run)s, %(fence)s::int, %(checks_deadline)s, %(is_new)s)"

ENTER_WITH_KEYS = """
SELECT teei_jobs_take_keys_v1(%(run)s, %(job)s, %(digests)s::uuid[]) AS fresh
WHERE teei_jobs_fence_v1(%(run)s, %(fence)s::int, %(checks_deadline)s, %(is_new)s)
"""

# It writes nothing, so it costs no commit.
MAY_BEGIN = """
SELECT NOT EXISTS (SELECT FROM teei_jobs_stop WHERE run_id = %(run)s) AS may FROM teei_jobs_ticket
WHERE run_id = %(run)s AND fence = %(fence)s AND coalesce(deadline > clock_timestamp(), true)
"""

#: Tries at opening a transaction whose key another has committed since its snapshot. The second sees that key.
OPENINGS = 3

_inside: ContextVar[Claim | None] = ContextVar("teei_fenced_by", default=None)
_calling: ContextVar[Claim | None] = ContextVar("teei_called_by", default=None)


def inside(claim: Claim) -> bool:
    """Whether this thread is in one of the attempt's fenced transactions."""
    return _inside.get() is claim


@contextmanager
def transaction(claim: Claim, digests: Sequence[str] = (), *, is_new: bool = False) -> Iterator[set[str]]:
    """Commit the block only if `claim` is still valid, together with the given keys. Yields those that are new.

    A run that is being stopped is refused work that `is_new`, unless that is a part of some work in flight.
    """
    sql = ENTER_WITH_KEYS if digests else ENTER
    with entered(claim, sql, may_roll_back=not digests, digests=digests, is_new=is_new) as row:
        yield set(row["fresh"].split())


@contextmanager
def outside_work(claim: Claim) -> Iterator[None]:
    """New work that no transaction surrounds. All that can be done is not to begin it."""
    require_may_begin(claim)
    with calling(claim):
        yield


@contextmanager
def calling(claim: Claim) -> Iterator[None]:
    token = _calling.set(claim)
    try:
        yield
    finally:
        _calling.reset(token)


def require_may_begin(claim: Claim) -> None:
    with blame.ours():
        found = db.call(MAY_BEGIN, run=claim.run_id, fence=claim.fence)
    if not found:
        raise Fenced
    if not found[0]["may"]:
        raise Stopped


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
                require_intact(may_roll_back)
            return
        except Error as error:
            blame.note(error, is_ours=True)
            if row is not None or not (tries_left and may_try_again(error)):
                raise


def may_try_again(error: BaseException) -> bool:
    """Whether a whole transaction was rolled back only because of its isolation level."""
    return db.sqlstate(error) == db.NOT_SERIALIZABLE and not db.connection().in_atomic_block


def statement(
    claim: Claim, sql: str, /, digests: Collection[str] | None = None, is_new: bool = False, **params: Any
) -> dict[str, Any]:
    """Run `sql`, which calls fence_v1.sql and gives one row if that holds. Alone, it is a fenced transaction."""
    is_new = is_new and not inside(claim) and _calling.get() is not claim
    with witness.present.writing("keys" if digests else "bookkeeping", digests or ()):
        rows = db.call(
            sql,
            run=claim.run_id,
            fence=claim.fence,
            job=claim.job,
            checks_deadline=not claim.borrowed,
            is_new=is_new,
            digests=None if digests is None else array(digests),
            **params,
        )
    if not rows:
        if is_new:
            require_may_begin(claim)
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


def require_top_level(claim: Claim, what: str) -> None:
    why = "a later turn would pass over it together with what surrounds it"
    if _calling.get() is claim:
        raise FlowError(f"{what} cannot be called inside run.call: {why}. Move it into the job's own function.")
    if inside(claim) or (db.connection().in_atomic_block and not claim.borrowed):
        raise FlowError(
            f"{what} cannot be called inside a transaction: what it stores must commit at once, and alone. Move it out "
            "of run.step(), run.atomic(), run.once(), transaction.atomic() or the sweep that surrounds it."
        )


def require_intact(may_roll_back: bool = False) -> None:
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
