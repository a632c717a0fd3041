"""Keeping summaries right when runs change other than by ending, which `db/functions/finish_v1.sql` sees to."""

from collections.abc import Iterable

from teei.jobs import db

# In one order, so that two callers do not deadlock. A renamed job has a summary under each name.
SUMMARISE = """
SELECT teei_jobs_summarise_v1(subject) FROM (
    SELECT coalesce('cursor:' || cursor_id, 'job:' || coalesce(family.name, job)) AS subject
    FROM unnest(%(cursors)s::bigint[], %(jobs)s::text[]) changed (cursor_id, job)
        LEFT JOIN teei_jobs_alias named ON named.name = job LEFT JOIN teei_jobs_alias family USING (root)
    GROUP BY 1 ORDER BY 1
) subjects
"""

#: Summaries that release 1 wrote last, or that count a run which has been pruned.
STALE = "SELECT subject FROM teei_jobs_marker WHERE listed IS DISTINCT FROM failures"

MEND = f"SELECT teei_jobs_summarise_v1(subject) FROM ({STALE} LIMIT %(most)s FOR NO KEY UPDATE SKIP LOCKED) stale"


def summarise(changed: Iterable[tuple[int | None, str]]) -> None:
    """Call once, in the transaction that retried, settled or cancelled runs, with the cursor id and job of each.

    It reads the runs of each subject since its last success.
    """
    if distinct := set(changed):
        cursors, jobs = zip(*distinct, strict=True)
        db.rows(SUMMARISE, cursors=list(cursors), jobs=list(jobs))


def mend(most: int) -> int:
    """Work out up to that many stale summaries afresh, and say how many there were."""
    return len(db.rows(MEND, most=most))
