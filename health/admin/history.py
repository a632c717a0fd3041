"""Reading runs for display. No query here loads a run's arguments, which may hold mail bodies and secret URLs."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from django.db.models import Case, F, OuterRef, QuerySet, Subquery, TextField, Value, When
from django.db.models.functions import Coalesce

from teei.health.admin.strips import LENGTH
from teei.health.facts import Subject
from teei.jobs import db
from teei.jobs.models import Cursor, Origin, Run, Ticket

BY_HAND = [Origin.MANUAL, Origin.BACKFILL]

STATE = """coalesce(outcome, (
    SELECT CASE WHEN claimed_at IS NOT NULL THEN 'running' WHEN attempt > 1 THEN 'retrying' ELSE 'waiting' END
    FROM teei_jobs_ticket WHERE run_id = r.id
), 'waiting')"""

# Each half reads the end of one index (teei_one_per_slot, teei_run_by_job), however long history is.
LATEST = f"""
SELECT key, array_agg({STATE} ORDER BY at) AS states, array_agg(slots ORDER BY at) AS sizes
FROM (
    SELECT wanted.key, run.* FROM unnest(%(cursor_keys)s::text[], %(cursors)s::bigint[]) wanted (key, cursor), LATERAL (
        SELECT id, outcome, slots, slot AS at FROM teei_jobs_run
        WHERE cursor_id = wanted.cursor AND origin = 'schedule' ORDER BY slot DESC LIMIT {LENGTH}
    ) run
    UNION ALL
    SELECT wanted.key, run.* FROM unnest(%(job_keys)s::text[], %(jobs)s::text[]) wanted (key, name), LATERAL (
        SELECT id, outcome, slots, created_at FROM teei_jobs_run
        WHERE job = wanted.name ORDER BY created_at DESC LIMIT {LENGTH}
    ) run
) r GROUP BY key
"""


def runs() -> QuerySet[Any]:
    """Runs with a `state` (the outcome, or what the run is doing now) and a `name` (its periodic task's, or job's)."""
    doing = Case(
        When(claimed_at__isnull=False, then=Value("running")),
        When(attempt__gt=1, then=Value("retrying")),
        default=Value("waiting"),
    )
    ticket = Ticket.objects.filter(run=OuterRef("pk")).values(doing=doing)
    cursor = Cursor.objects.filter(pk=OuterRef("cursor_id")).values("name")
    return Run.objects.defer("arguments", "options", "result_json").annotate(
        state=Coalesce(F("outcome"), Subquery(ticket), Value("waiting"), output_field=TextField()),
        name=Coalesce(Subquery(cursor), F("job")),
    )


def of_cursor(runs: QuerySet[Any], cursor_id: int) -> QuerySet[Any]:
    """Naming the origins lets PostgreSQL use the two partial indexes."""
    runs = runs.filter(cursor=cursor_id)
    return runs.filter(origin=Origin.SCHEDULE) | runs.filter(origin__in=BY_HAND)


def names(subject: Subject) -> tuple[str, ...]:
    return subject.job, *subject.policy.previous_names


def latest_slots(subjects: Sequence[Subject]) -> dict[str, list[str]]:
    """The state of each subject's latest slots, oldest first, by its key. One query."""
    cursors = [subject for subject in subjects if subject.cursor_id]
    jobs = [(subject.key, name) for subject in subjects if not subject.periodic for name in names(subject)]
    found = db.rows(
        LATEST,
        cursor_keys=[subject.key for subject in cursors],
        cursors=[subject.cursor_id for subject in cursors],
        job_keys=[key for key, _ in jobs],
        jobs=[name for _, name in jobs],
    )
    slots: dict[str, list[str]] = defaultdict(list)
    for row in found:
        for state, size in zip(row["states"], row["sizes"], strict=True):
            slots[row["key"]] += [state] * min(size, LENGTH)
    return slots


def latest_runs(subject: Subject) -> list[Any]:
    """Its latest scheduled or enqueued runs, oldest first."""
    if subject.periodic:
        scheduled = runs().filter(cursor=subject.cursor_id, origin=Origin.SCHEDULE).order_by("-slot")
        return list(scheduled[:LENGTH])[::-1] if subject.cursor_id else []
    found = [run for name in names(subject) for run in runs().filter(job=name).order_by("-created_at")[:LENGTH]]
    return sorted(found, key=lambda run: run.created_at)[-LENGTH:]


def latest_by_hand(subject: Subject, limit: int) -> list[Any]:
    if not subject.cursor_id:
        return []
    return list(runs().filter(cursor=subject.cursor_id, origin__in=BY_HAND).order_by("-slot")[:limit])
