"""`run.claim`: rows leased to an attempt, in a table of ours, with no lock and no transaction left open."""

from typing import Any

from teei.jobs import conf
from teei.jobs.db import tenants
from teei.jobs.effects import fence
from teei.jobs.effects.sweeps.options import require_count
from teei.jobs.effects.sweeps.rows import Rows
from teei.jobs.ledger.claim import Claim

# A claim is deleted and inserted, never updated. So a statement that sees one also sees the ticket it was made under.
# It lapses with its fence, and raising that waits for the attempt's open transaction, so its effects are all in.
CLEAR = """
WITH held AS MATERIALIZED (
    SELECT WHERE teei_jobs_fence_v1(%(run)s, %(fence)s::int, %(checks_deadline)s)
), cleared AS (
    DELETE FROM teei_jobs_rowclaim WHERE ctid = ANY(ARRAY(
        SELECT c.ctid FROM teei_jobs_rowclaim c, held
        WHERE c."table" = %(table)s AND c."row" = ANY(%(ids)s::text[])
            AND NOT EXISTS (SELECT FROM teei_jobs_ticket t WHERE t.run_id = c.run_id AND t.fence = c.fence)
        FOR UPDATE OF c SKIP LOCKED
    ))
) SELECT 1 FROM held"""

# Inserted in a fixed order, so that two attempts that want the same rows cannot deadlock.
TAKE = """
WITH held AS MATERIALIZED (
    SELECT WHERE teei_jobs_fence_v1(%(run)s, %(fence)s::int, %(checks_deadline)s, %(is_new)s)
), free AS (
    SELECT id FROM held, unnest(%(ids)s::text[]) WITH ORDINALITY AS ids (id, place)
    WHERE NOT EXISTS (SELECT FROM teei_jobs_rowclaim WHERE "table" = %(table)s AND "row" = id)
    ORDER BY place LIMIT %(wanted)s
), won AS (
    INSERT INTO teei_jobs_rowclaim ("table", "row", run_id, fence)
    SELECT %(table)s, id, %(run)s, %(fence)s FROM free ORDER BY id
    ON CONFLICT DO NOTHING RETURNING "row"
) SELECT (SELECT count(*) FROM free) AS free, ARRAY(TABLE won) AS won FROM held"""

GIVE_BACK = """
WITH held AS MATERIALIZED (
    SELECT WHERE teei_jobs_fence_v1(%(run)s, %(fence)s::int, %(checks_deadline)s)
), given AS (
    DELETE FROM teei_jobs_rowclaim USING held
    WHERE "table" = %(table)s AND "row" = ANY(%(ids)s::text[]) AND run_id = %(run)s AND fence = %(fence)s
) SELECT 1 FROM held"""


def claim_rows(claim: Claim, rows: Rows, limit: int) -> list[Any]:
    require_count("limit", limit, 0)
    fence.require_outside(claim, "run.claim", "other attempts would wait for it, and not see the claim")
    if rows.locks:
        raise ValueError("run.claim leaves no transaction open to hold a lock. Drop select_for_update().")
    table, window = _scope(rows), 2 * limit
    claimed: list[Any] = []
    while wanted := limit - len(claimed):
        ids, more = rows.first(window)
        fence.statement(claim, CLEAR, table=table, ids=ids)
        taken = fence.statement(claim, TAKE, is_new=True, table=table, ids=ids, wanted=wanted)
        won = set(taken["won"])
        # Another attempt may have finished a row, and ended, since the first read.
        current = rows.fetch([id for id in ids if id in won])
        claimed += current.values()
        if gone := won - current.keys():
            fence.statement(claim, GIVE_BACK, table=table, ids=list(gone))
        if taken["free"] < wanted:
            if not more:
                break
            window *= 4
    return claimed


def _scope(rows: Rows) -> str:
    """A claim binds every job, and a child model's row is its parent's too."""
    table = [rows.meta.model, *rows.meta.get_parent_list()][-1]._meta.db_table
    # Not the tenant's name, since a row of a shared table is one row whoever claims it.
    return tenants.table_as_seen_here(table) if conf.key_scope() else table
