"""The owner's lease: a row with a fencing number, and not a session lock, so that it works behind a pooler."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from uuid import UUID

from teei.jobs import db

TERM = timedelta(seconds=10)
RENEW_EVERY = 1

TAKE = """
WITH first AS (
    INSERT INTO teei_jobs_lease (id, node, name, fence, acquired_at, last_seen, expires_at)
    SELECT 1, %(node)s, %(name)s, 1, now, now, now + %(term)s FROM statement_timestamp() AS now
    WHERE NOT EXISTS (SELECT FROM teei_jobs_lease)
    ON CONFLICT DO NOTHING RETURNING fence
), next AS (
    UPDATE teei_jobs_lease SET
        node = %(node)s, name = %(name)s, fence = fence + 1, acquired_at = now, last_seen = now,
            expires_at = now + %(term)s
    FROM statement_timestamp() AS now
    WHERE id IN (SELECT id FROM teei_jobs_lease WHERE expires_at <= statement_timestamp() FOR UPDATE SKIP LOCKED)
    RETURNING fence
)
SELECT (SELECT fence FROM first UNION ALL SELECT fence FROM next) AS won,
    (SELECT fence FROM teei_jobs_lease WHERE expires_at <= statement_timestamp()) AS expired
"""

EXTEND = """
UPDATE teei_jobs_lease SET last_seen = clock_timestamp(), expires_at = clock_timestamp() + %(term)s
WHERE fence = %(fence)s AND node = %(node)s RETURNING 1
"""

# A lock that is only waited for already holds up all who come after it.
OUTLAST = """
UPDATE teei_jobs_lease SET last_seen = clock_timestamp(), expires_at = clock_timestamp() + %(term)s
WHERE node = %(node)s AND expires_at > clock_timestamp() AND EXISTS (
    SELECT FROM pg_locks JOIN pg_class ON pg_class.oid = relation
    WHERE database = (SELECT oid FROM pg_database WHERE datname = current_database())
        AND relname ~ '^(teei_jobs|django_celery_beat)_'
        AND mode ~ '^(AccessExclusive|Exclusive|ShareRowExclusive|Share)Lock'
) RETURNING 1
"""

# By node alone: the signal to stop may have come between winning the lease and learning its fence.
RELEASE = "UPDATE teei_jobs_lease SET expires_at = clock_timestamp() WHERE node = %(node)s"

# With no standby to end it, the transaction of a frozen owner ends by the timeout.
GUARD = """
SELECT set_config('application_name', %(tag)s, true), set_config('idle_in_transaction_session_timeout', '30s', true)
FROM teei_jobs_lease WHERE fence = %(fence)s AND node = %(node)s FOR KEY SHARE
"""


class Deposed(BaseException):
    """Another beat owns the schedule now."""


class OwnerLease:
    def __init__(self, node: UUID, name: str) -> None:
        self._who = {"node": node, "name": name}
        self._fence = 0
        self._renew_at = 0.0

    def take(self) -> bool:
        (row,) = db.rows(TAKE, term=TERM, **self._who)
        if row["won"]:
            self._fence = row["won"]
        elif row["expired"]:  # Expired, yet locked: its owner is frozen inside a transaction.
            db.end_transactions(_tag(row["expired"]))
        return bool(row["won"])

    def renew(self) -> None:
        if time.monotonic() >= self._renew_at:
            if not db.rows(EXTEND, term=TERM, fence=self._fence, **self._who):
                raise Deposed
            self._renew_at = time.monotonic() + RENEW_EVERY

    def outlast_a_lock(self) -> bool:
        """Renew it if one of the schedule's tables is locked, as by a migration. Any other beat would wait too."""
        return bool(db.rows(OUTLAST, term=TERM, **self._who))

    def release(self) -> None:
        db.rows(RELEASE, **self._who)

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """Commits only if no other beat has taken over, and none can until it ends."""
        self.renew()
        with db.atomic():
            if not db.rows(GUARD, tag=_tag(self._fence), fence=self._fence, **self._who):
                raise Deposed
            yield


def _tag(fence: int) -> str:
    return f"teei:owner:{fence}"
