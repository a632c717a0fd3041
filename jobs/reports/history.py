"""Reading runs for display. No query here loads a run's arguments, options or context, which may hold secrets."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from django.db.models import F, Max, OuterRef, QuerySet, Subquery, Sum, TextField, Value
from django.db.models.functions import Coalesce, Greatest, Least

from teei.jobs import db
from teei.jobs.models import Attempt, Cursor, Origin, Run, Sweep, Ticket
from teei.jobs.reports import live
from teei.jobs.reports.snapshot.facts import Subject
from teei.jobs.schedule.clamping import EARLIEST, LATEST

BY_HAND = [Origin.MANUAL, Origin.BACKFILL]

# Each half reads the end of one index (teei_one_per_slot, teei_run_by_job), however long history is.
LATEST_SLOTS = """
SELECT key, array_agg(slots ORDER BY at) AS sizes, array_agg(coalesce(outcome, (
    SELECT %(words)s::jsonb -> s.state ->> (t.attempt > 1 AND t.waiting = '')::int
    FROM teei_jobs_ticket t, teei_jobs_state_v1(t, statement_timestamp()) s WHERE t.run_id = r.id
), 'waiting') ORDER BY at) AS states
FROM (
    SELECT wanted.key, run.* FROM unnest(%(cursor_keys)s::text[], %(cursors)s::bigint[]) wanted (key, cursor), LATERAL (
        SELECT id, outcome, slots, slot AS at FROM teei_jobs_run
        WHERE cursor_id = wanted.cursor AND origin = 'schedule' ORDER BY slot DESC LIMIT %(most)s
    ) run
    UNION ALL
    SELECT wanted.key, run.* FROM unnest(%(job_keys)s::text[], %(jobs)s::text[]) wanted (key, name), LATERAL (
        SELECT id, outcome, slots, created_at FROM teei_jobs_run
        WHERE job = wanted.name ORDER BY created_at DESC LIMIT %(most)s
    ) run
) r GROUP BY key
"""


def runs() -> QuerySet[Any]:
    """Runs with a `state` (the outcome, or a word of `live.WORDS`) and a `name` (its periodic task's, or job's)."""
    cursor = Cursor.objects.filter(pk=OuterRef("cursor_id")).values("name")
    return Run.objects.defer("arguments", "options", "context", "result_json").annotate(
        state=Coalesce(F("outcome"), live.word_of_run(), Value("waiting"), output_field=TextField()),
        name=Coalesce(Subquery(cursor), F("job")),
    )


def of_cursor(runs: QuerySet[Any], cursor_id: int) -> QuerySet[Any]:
    """Naming the origins lets PostgreSQL use the two partial indexes."""
    runs = runs.filter(cursor=cursor_id)
    return runs.filter(origin=Origin.SCHEDULE) | runs.filter(origin__in=BY_HAND)


def latest_slots(subjects: Sequence[Subject], most: int) -> dict[str, list[str]]:
    """The state of each subject's latest slots, oldest first, by its key. One query."""
    cursors = [subject for subject in subjects if subject.cursor_id]
    jobs = [(subject.key, name) for subject in subjects if not subject.periodic for name in _names(subject)]
    found = db.rows(
        LATEST_SLOTS,
        cursor_keys=[subject.key for subject in cursors],
        cursors=[subject.cursor_id for subject in cursors],
        job_keys=[key for key, _ in jobs],
        jobs=[name for _, name in jobs],
        words=live.WORDS_JSON,
        most=most,
    )
    slots: dict[str, list[str]] = defaultdict(list)
    for row in found:
        for state, size in zip(row["states"], row["sizes"], strict=True):
            slots[row["key"]] += [state] * min(size, most)
    return slots


def latest_runs(subject: Subject, most: int) -> list[Any]:
    """Its latest scheduled or enqueued runs, oldest first."""
    if subject.periodic:
        scheduled = runs().filter(cursor=subject.cursor_id, origin=Origin.SCHEDULE).order_by("-slot")
        return list(scheduled[:most])[::-1] if subject.cursor_id else []
    found = [run for name in _names(subject) for run in runs().filter(job=name).order_by("-created_at")[:most]]
    return sorted(found, key=lambda run: run.created_at)[-most:]


def latest_ended(subject: Subject, most: int) -> list[Any]:
    """The same for runs that have ended. Starting from the last that did, it need not read through a backlog."""
    if not (last := subject.marker.last_slot):
        return []
    ended = runs().exclude(outcome=None)
    if subject.periodic:
        scheduled = ended.filter(cursor=subject.cursor_id, origin=Origin.SCHEDULE, slot__lte=last)
        return list(scheduled.order_by("-slot")[:most])[::-1]
    ended = ended.filter(created_at__lte=last).order_by("-created_at")
    found = [run for name in _names(subject) for run in ended.filter(job=name)[:most]]
    return sorted(found, key=lambda run: run.created_at)[-most:]


def add_attempts(runs: Sequence[Any]) -> None:
    """A run is told of its attempts when it ends. Give those that have not their count so far, and latest error."""
    alive = {run.pk: run for run in runs if not run.outcome}
    for ticket in Ticket.objects.filter(pk__in=alive).values_list("pk", "attempt", "claimed_at", "waiting", named=True):
        alive[ticket.pk].last_attempt = ticket.attempt - (not (ticket.claimed_at or ticket.waiting))
    errors = Attempt.objects.filter(run__in=list(alive), outcome__in=("failed", "timed_out", "lost", "undispatched"))
    for run_id, reason in errors.order_by("run_id", "-fence").distinct("run_id").values_list("run_id", "reason"):
        alive[run_id].reason = reason


def latest_by_hand(subject: Subject, most: int) -> list[Any]:
    if not subject.cursor_id:
        return []
    return list(runs().filter(cursor=subject.cursor_id, origin__in=BY_HAND).order_by("-slot")[:most])


def latest_unsettled(subject: Subject, outcome: str) -> Any:
    unsettled = runs().filter(unsettled=True, job__in=_names(subject), cursor=subject.cursor_id)
    return unsettled.filter(outcome=outcome).order_by("-slot").first()


def oldest_unsendable(subject: Subject) -> Any:
    """In a backlog, it is among none of the latest."""
    tickets = Ticket.objects.filter(cursor=subject.cursor_id).exclude(send_error="")
    return runs().filter(pk__in=tickets.filter(job__in=_names(subject)).order_by("due_at").values("pk")[:1]).first()


def measure(runs: Sequence[Any]) -> None:
    """Give each run its longest wait and its longest attempt, which is what a time limit bounds, and its backlog."""
    attempts = Attempt.objects.filter(run__in=runs).order_by().values_list("run")
    due, started, ended = (Least(Greatest(at, EARLIEST), LATEST) for at in ("due_at", "started_at", "ended_at"))
    longest = attempts.annotate(waited=Max(started - due), ran=Max(ended - started))
    times = {run: (max(0, waited.total_seconds()), ran.total_seconds()) for run, waited, ran in longest}
    left = dict(Sweep.objects.filter(run__in=runs).order_by().values_list("run").annotate(left=Sum("left_over")))
    for run in runs:
        run.waited, run.ran = times.get(run.pk, (None, None))
        run.left_over = int(left[run.pk]) if run.pk in left and run.outcome else None


def _names(subject: Subject) -> tuple[str, ...]:
    return subject.job, *subject.policy.previous_names
