"""Retrying, cancelling or settling many runs: count them, confirm, then advance until it has ended.

The count stores which runs it found, and the version of each. So nothing that comes or changes later is touched. Each
transaction takes one part of that list, so anyone can go on from wherever a process or a web request was cut off.
"""

import time
from collections.abc import Callable, Mapping
from typing import Any
from uuid import UUID

from django.db.models import IntegerField, QuerySet
from django.db.models.expressions import RawSQL

from teei.jobs import db
from teei.jobs.errors import Refused
from teei.jobs.ledger.journal import log, log_each
from teei.jobs.ledger.summaries import summarise
from teei.jobs.models import Bulk, BulkPart, RunOutcome
from teei.jobs.operations import bulk_parts
from teei.jobs.operations.bulk_parts import VERSION
from teei.jobs.policies import registry
from teei.jobs.text import storable

#: The most runs in one transaction.
PART = 1000
VERBS = ("retry", "cancel", "settle")

UNSETTLED = ("unsettled", RunOutcome.FAILED, RunOutcome.UNDISPATCHED, RunOutcome.SKIPPED, RunOutcome.UNCERTAIN)
#: The states that each verb may be asked for.
STATES = {
    "retry": (*UNSETTLED, "settled", RunOutcome.DEGRADED, RunOutcome.CANCELLED, "retrying"),
    "cancel": ("waiting", "retrying", "running"),
    "settle": UNSETTLED,
}

COUNT = """
WITH found AS MATERIALIZED (
    SELECT *, (row_number() OVER (ORDER BY id) - 1) / %s AS part FROM ({search}) found (id, job, state, version)
), stored AS (
    INSERT INTO teei_jobs_bulkpart (bulk_id, runs)
    SELECT %s, jsonb_object_agg(id, version) FROM found GROUP BY part ORDER BY part
)
SELECT job, state, count(*) FROM found GROUP BY 1, 2 ORDER BY 3 DESC, 1, 2
"""


def eligible(verb: str, runs: QuerySet[Any], state: str) -> QuerySet[Any]:
    """Those of a search's runs that the verb takes. One that is uncertain, or was dealt with, must be asked for."""
    if state and state not in STATES[verb]:
        raise Refused(f"You cannot {verb} runs whose state is {state}. Choose from {', '.join(STATES[verb])}.")
    if verb == "cancel":
        return runs.filter(ticket__isnull=False)
    if state and state not in UNSETTLED:
        return runs
    runs = runs.filter(unsettled=True)
    return runs if state == RunOutcome.UNCERTAIN else runs.exclude(outcome=RunOutcome.UNCERTAIN)


def count(verb: str, runs: QuerySet[Any], filters: Mapping[str, str], description: str) -> Bulk:
    """Note which runs of a search the verb would act on. They have a `state`, as `reports.history.runs` gives."""
    runs = eligible(verb, runs, filters.get("state", "")).annotate(version=RawSQL(VERSION, [], IntegerField()))
    query = runs.order_by().values_list("pk", "job", "state", "version").query
    search, params = query.get_compiler(connection=db.connection()).as_sql()  # The default database may be another.
    bulk = Bulk(verb=verb, filters=dict(filters), description=storable(description, 1000), counted_at=db.now())
    with db.atomic(), db.connection().cursor() as cursor:
        cursor.execute("SET LOCAL jit = off")
        cursor.execute(COUNT.format(search=search), [PART, *params, bulk.pk])
        bulk.kinds = [list(kind) for kind in cursor.fetchall()]
        bulk.total = sum(number for *_, number in bulk.kinds)
        if bulk.total:
            bulk.save(force_insert=True)
    return bulk


def confirm(bulk_id: UUID, *, who: str, why: str = "", succeeded: bool = False) -> None:
    with db.atomic():
        bulk = _locked(bulk_id)
        if bulk.confirmed_at:
            raise Refused("That count has already been confirmed.")
        bulk.confirmed_at, bulk.succeeded = db.now(), succeeded
        bulk.who, bulk.why = storable(who, 200), storable(why, 1000)
        bulk.save()
        cursor_id = int(bulk.filters.get("cursor") or 0) or None
        for job, number in _by_job(bulk).items():
            log(f"{bulk.verb} {number:,} run{'s' * (number != 1)}", job, who, why, cursor_id=cursor_id)


def advance(bulk_id: UUID, seconds: float = float("inf"), watch: Callable[[Bulk], Any] = lambda _: None) -> Bulk:
    """Go on until it ends or that time is up. `watch` is called after each transaction."""
    registry.load()
    give_up = time.monotonic() + seconds
    while True:
        with db.atomic():
            bulk = _locked(bulk_id)
            if bulk.ended_at or not bulk.confirmed_at:
                return bulk
            if part := BulkPart.objects.filter(bulk=bulk).order_by("pk").first():
                _do(bulk, part)
        watch(bulk)
        if not bulk.rest or not part:
            return stop(bulk_id)
        if time.monotonic() >= give_up:
            with db.atomic():
                return _summarised(_locked(bulk_id))


def stop(bulk_id: UUID) -> Bulk:
    """End it where it is. The runs that it has not reached stay as they are."""
    with db.atomic():
        bulk = _locked(bulk_id)
        bulk.ended_at = bulk.ended_at or db.now()
        BulkPart.objects.filter(bulk=bulk).delete()
        return _summarised(bulk)


def drop_unconfirmed(bulk_id: UUID) -> None:
    if Bulk.objects.filter(pk=bulk_id, confirmed_at=None).delete()[0]:
        BulkPart.objects.filter(bulk=bulk_id).delete()


def _do(bulk: Bulk, part: BulkPart) -> None:
    versions = {UUID(run_id): version for run_id, version in part.runs.items()}
    result = bulk_parts.carry_out(bulk, versions)
    log_each(result.to_log, bulk.verb, bulk.who, bulk.why, among=bulk.total)
    BulkPart.objects.bulk_create(BulkPart(bulk=bulk, runs={str(each): versions[each]}) for each in result.singly)
    part.delete()
    bulk.done += result.done
    bulk.left_alone += len(versions) - result.done - len(result.singly)
    bulk.held += result.held
    bulk.refusal = result.refusal or bulk.refusal
    bulk.unsummarised = list({*map(tuple, bulk.unsummarised), *result.changed})
    bulk.save()


def _summarised(bulk: Bulk) -> Bulk:
    """Not after each part, since it reads all of a job's failures."""
    summarise(map(tuple, bulk.unsummarised))
    bulk.unsummarised = []
    bulk.save()
    return bulk


def _by_job(bulk: Bulk) -> dict[str, int]:
    counts: dict[str, int] = {}
    for job, _, number in bulk.kinds:
        counts[job] = counts.get(job, 0) + number
    return counts


def _locked(bulk_id: UUID) -> Bulk:
    if bulk := Bulk.objects.filter(pk=bulk_id).select_for_update().first():
        return bulk
    raise Refused("That count has been pruned. Count again.")
