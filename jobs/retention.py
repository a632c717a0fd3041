"""The built-in jobs that prune old history and, where asked to, old keys. Summaries are never pruned."""

from collections.abc import Iterator
from datetime import datetime, timedelta
from typing import Any
from uuid import UUID

from teei.jobs import conf, db
from teei.jobs.api.decorator import job
from teei.jobs.api.run import Run
from teei.jobs.errors import OutOfBudget
from teei.jobs.ledger import summaries
from teei.jobs.models import Alias, Key, Ticket
from teei.jobs.worker import process

BATCH, SUMMARIES = 1000, 100
FIRST = UUID(int=0)

# A run's id starts with the time it was made, so old history is a short range of the primary key, whatever its size.
# The failures in a row of a periodic task stay, so that there is something to retry or settle.
# A child stays for as long as its parent does, which may yet be retried.
OLD_RUNS = """
SELECT id FROM teei_jobs_run r
WHERE id > %(after)s AND id < %(first_recent_id)s AND outcome IS NOT NULL AND ended_at < %(cutoff)s
    AND NOT (unsettled AND (key IS NOT NULL OR outcome = 'uncertain' OR EXISTS (
        SELECT FROM teei_jobs_setback s, teei_jobs_cursor c
        WHERE s.run_id = r.id AND c.id = r.cursor_id AND c.periodic_task_id IS NOT NULL OFFSET 0
    )))
    AND NOT EXISTS (
        SELECT FROM teei_jobs_child c
        WHERE c.run_id = r.id AND EXISTS (SELECT FROM teei_jobs_run WHERE id = c.parent_id OFFSET 0) OFFSET 0
    )
ORDER BY id
"""

PRUNE_RUNS = f"""
WITH runs AS (
    DELETE FROM teei_jobs_run WHERE id = ANY(ARRAY({OLD_RUNS} LIMIT %(batch)s FOR UPDATE SKIP LOCKED)) RETURNING id
), attempts AS (
    DELETE FROM teei_jobs_attempt WHERE run_id = ANY(ARRAY(TABLE runs))
), sweeps AS (
    DELETE FROM teei_jobs_sweep WHERE run_id = ANY(ARRAY(TABLE runs)) RETURNING id
), steps AS (
    DELETE FROM teei_jobs_step WHERE sweep_id = ANY(ARRAY(TABLE sweeps))
), flow_steps AS (
    DELETE FROM teei_jobs_flowstep WHERE run_id = ANY(ARRAY(TABLE runs))
), links AS (
    DELETE FROM teei_jobs_child WHERE run_id = ANY(ARRAY(TABLE runs))
), progress AS (
    DELETE FROM teei_jobs_runprogress WHERE run_id = ANY(ARRAY(TABLE runs))
), outdated AS (
    UPDATE teei_jobs_marker SET listed = NULL
    WHERE subject = ANY(ARRAY(SELECT subject FROM teei_jobs_setback WHERE run_id = ANY(ARRAY(TABLE runs)) AND failed))
)
SELECT id FROM runs ORDER BY id
"""

#: Which rows `c` of each smaller table can go. A table comes after those that keep its rows.
LEFTOVERS = {
    "badrow": "NOT EXISTS (SELECT FROM teei_jobs_sweep WHERE id = c.sweep_id)",
    "rowclaim": "NOT EXISTS (SELECT FROM teei_jobs_ticket t WHERE t.run_id = c.run_id AND t.fence = c.fence)",
    # "Degraded since" needs the first, or the first after an older run that a retry may yet turn into a success.
    "setback": """NOT failed AND slot < %(cutoff)s
        AND NOT EXISTS (SELECT FROM teei_jobs_run WHERE id = c.run_id OFFSET 0)
        AND EXISTS (SELECT FROM teei_jobs_setback WHERE subject = c.subject AND NOT failed AND slot < c.slot OFFSET 0)
        AND NOT EXISTS (
            SELECT FROM teei_jobs_marker m, coalesce(m.last_success_slot, '-infinity') success, LATERAL (
                SELECT FROM teei_jobs_run WHERE origin = 'schedule' AND slot > success AND slot < c.slot
                    AND cursor_id = substring(c.subject FROM '^cursor:([0-9]+)$')::bigint
                UNION ALL
                SELECT FROM teei_jobs_run WHERE origin = 'enqueue' AND created_at > success AND created_at < c.slot
                    AND job = substring(c.subject FROM '^job:(.*)$')
            ) older WHERE m.subject = c.subject OFFSET 0
        )""",
    # An edit says who made an override, which lasts as long as its row.
    "action": """at < %(cutoff)s AND NOT EXISTS (SELECT FROM teei_jobs_run WHERE id = c.run_id OFFSET 0) AND NOT (
        verb = 'edit' AND EXISTS (SELECT FROM teei_jobs_cursor WHERE id = c.cursor_id AND periodic_task_id IS NOT NULL)
    )""",
    "start": "until < statement_timestamp()",
    "turn": """NOT EXISTS (
        SELECT FROM teei_jobs_ticket WHERE stream = c.stream AND partition = c.partition AND partition <> '' OFFSET 0
    )""",
    "pause": "until < %(cutoff)s",
    "jobpause": "until < %(cutoff)s",
    # A count that nobody confirmed is of no use for long.
    "bulk": "counted_at < %(cutoff)s OR confirmed_at IS NULL AND counted_at < statement_timestamp() - interval '1 d'",
    "bulkpart": "NOT EXISTS (SELECT FROM teei_jobs_bulk WHERE id = c.bulk_id)",
    "submission": "at < %(cutoff)s",
    "node": "last_seen < %(cutoff)s",
    "pinnedtable": """id < (SELECT max(id) FROM teei_jobs_pinnedtable WHERE applied)
        AND NOT EXISTS (SELECT FROM teei_jobs_node WHERE "table" = c.digest)""",
    # OFFSET 0 keeps each look at history a probe of an index, where the planner might hash all of it.
    "cursor": """periodic_task_id IS NULL AND position < %(cutoff)s AND (pin IS NULL OR retired_at IS NOT NULL)
        AND NOT EXISTS (SELECT FROM teei_jobs_run WHERE cursor_id = c.id AND origin = 'schedule' OFFSET 0)
        AND NOT EXISTS (SELECT FROM teei_jobs_run WHERE cursor_id = c.id AND origin IN ('manual', 'backfill') OFFSET 0)
        AND NOT EXISTS (SELECT FROM teei_jobs_pause WHERE cursor_id = c.id)
        AND NOT EXISTS (SELECT FROM teei_jobs_action WHERE cursor_id = c.id)""",
}

PRUNE_LEFTOVERS = """
DELETE FROM teei_jobs_{table} WHERE ctid = ANY(ARRAY(
    SELECT ctid FROM teei_jobs_{table} c WHERE {condition} LIMIT %(batch)s FOR UPDATE SKIP LOCKED
)) RETURNING 1
"""

# Keys have no index by age, which would slow every effect, so this walks them. A run that may yet go on needs its own.
EXPIRE_KEYS = """
WITH page AS (
    SELECT ctid, digest, run_id, created_at FROM teei_jobs_key WHERE job = %(root)s AND digest > %(after)s
    ORDER BY digest LIMIT %(batch)s
), expired AS (
    DELETE FROM teei_jobs_key WHERE ctid = ANY(ARRAY(
        SELECT ctid FROM page WHERE created_at < statement_timestamp() - %(age)s AND NOT EXISTS (
            SELECT FROM teei_jobs_run WHERE id = page.run_id AND (outcome IS NULL OR unsettled) OFFSET 0
        )
    )) RETURNING 1
)
SELECT digest AS last, (SELECT count(*) FROM expired) AS expired FROM page ORDER BY digest DESC LIMIT 1
"""


def enqueue_if_due() -> None:
    """For the owner to call about once an hour. It costs a few index probes, and stores no run if there is no work."""
    now = db.now()
    waiting = set(Ticket.objects.filter(job__in=[prune.name, expire_keys.name]).values_list("job", flat=True))
    # Bad rows, of which there may be millions to look through, are left over only by pruning their run.
    small = [f"SELECT FROM teei_jobs_{table} c WHERE {old}" for table, old in LEFTOVERS.items() if table != "badrow"]
    anything = " OR ".join(f"EXISTS ({query})" for query in [f"SELECT FROM ({OLD_RUNS} LIMIT 1) r", *small])
    anything += f" OR EXISTS ({summaries.STALE})"
    if prune.name not in waiting and db.rows(f"SELECT 1 WHERE {anything}", after=FIRST, **_bounds(now)):
        prune.enqueue()
    if expire_keys.name not in waiting and conf.key_ages():
        expire_keys.using(key=now.date()).enqueue()


@job(name="jobs.retention.prune", group=conf.BUILT_IN_GROUP, time_limit=300, budget=30)
def prune(run: Run) -> dict[str, int]:
    """Returns how many rows of each table its last turn removed."""
    bounds, removed = _bounds(db.now()), dict.fromkeys(["run", *LEFTOVERS], 0)
    after = FIRST
    _mend_summaries(run)  # A stale one does not say which runs it needs.
    for table in removed:
        sql = PRUNE_RUNS if table == "run" else PRUNE_LEFTOVERS.format(table=table, condition=LEFTOVERS[table])
        while True:
            with run.atomic():
                gone = db.rows(sql, after=after, batch=BATCH, **bounds)
            removed[table] += len(gone)
            if len(gone) < BATCH:
                break
            if _should_yield(run):
                raise OutOfBudget
            after = gone[-1].get("id", after)
    _mend_summaries(run)
    return {table: count for table, count in removed.items() if count}


@job(name="jobs.retention.expire_keys", group=conf.BUILT_IN_GROUP, time_limit=300, budget=30)
def expire_keys(run: Run, root: str = "", after: str = str(FIRST)) -> int:
    """Goes on from the key `after` of the job `root`, and leaves to another run what its budget does not cover."""
    expired = 0
    for name, age in _expiring(root):
        position = UUID(after) if name == root else FIRST
        while True:
            with run.atomic():
                page = db.rows(EXPIRE_KEYS, root=name, after=position, age=age, batch=BATCH)
            if not page:
                break
            position, expired = page[0]["last"], expired + page[0]["expired"]
            if _should_yield(run):
                expire_keys.using(key=run.id).enqueue(name, str(position))
                return expired
    return expired


def _mend_summaries(run: Run) -> None:
    while True:
        with run.atomic():
            if summaries.mend(SUMMARIES) < SUMMARIES:
                return
        if _should_yield(run):
            raise OutOfBudget


def _bounds(now: datetime) -> dict[str, Any]:
    """With no cutoff, every comparison with it is null, and so selects nothing."""
    cutoff = now - age if (age := conf.history_age()) else None
    return {
        "cutoff": cutoff,
        "first_recent_id": UUID(int=max(0, int(cutoff.timestamp() * 1000)) << 80) if cutoff else FIRST,
    }


def _expiring(start: str) -> Iterator[tuple[str, timedelta]]:
    """The names that keys are stored under, from `start` on, with the age at which theirs expire."""
    ages = conf.key_ages()
    names = Key.objects.order_by("job").values_list("job", flat=True)
    root = names.filter(job__gte=start).first()
    while root is not None:
        named = [ages[name] for name in Alias.family(root) if name in ages] or [ages.get("*")]
        if None not in named:
            yield root, max(filter(None, named))
        root = names.filter(job__gt=root).first()


def _should_yield(run: Run) -> bool:
    return run.remaining <= 0 or process.is_stopping()
