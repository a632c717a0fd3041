"""The fenced transaction: the only place where an attempt's effects commit."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from jobs import db, keys
from jobs.errors import Fenced
from jobs.ledger.hold import Hold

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
ENTER_WITH_KEYS = f""", fresh AS (
    INSERT INTO teei_jobs_key (job, digest, run_id, created_at)
    SELECT {keys.ROOT}, digest, %(run)s, statement_timestamp()
    FROM held, unnest(%(digests)s::uuid[]) AS digest ORDER BY digest
    ON CONFLICT DO NOTHING RETURNING digest
)
SELECT (SELECT replace(string_agg(digest::text, ' '), '-', '') FROM fresh) AS fresh FROM held
"""


@contextmanager
def transaction(hold: Hold, digests: Sequence[str] = ()) -> Iterator[set[str]]:
    """Commit the block only if `hold` is still valid, together with the given keys. Yields those that are new."""
    with db.atomic():
        entered = db.rows(
            HELD + (ENTER_WITH_KEYS if digests else ENTER),
            run=hold.run_id,
            fence=hold.fence,
            tag=hold.tag,
            gated=not hold.borrowed,
            job=hold.job,
            digests="{" + ",".join(digests) + "}",
        )
        if not entered:
            raise Fenced
        yield set((entered[0]["fresh"] or "").split())
