"""Reading what happened from the stored rows."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from datetime import timedelta
from itertools import pairwise

import psycopg

from teei.jobs import db
from teei.jobs.models import Attempt, Lease, Node, Run
from tests.club.models import Note
from tests.support.waiting import until

#: How soon lost work resumes, and a standby takes over, with default settings.
PROMISED = timedelta(seconds=15)


def ready(*members):
    """Wait for beats and workers that were started side by side, with `wait=False`."""
    for member in members:
        member.wait_for(node_of(member).exists)
    return members


def node_of(member):
    return Node.objects.filter(name__endswith=getattr(member, "hostname", f":{member.pid}"))


def lease_of(beat):
    return Lease.objects.filter(name__endswith=f":{beat.pid}").first()


def attempts(handle):
    return [(attempt.number, attempt.outcome) for attempt in Attempt.objects.filter(run_id=handle.id)]


def effects(handle):
    """The attempts whose effect was committed."""
    return sorted(Note.objects.filter(text=str(handle.id)).values_list("attempt", flat=True))


def outcomes(handles):
    """Wait until they have all ended."""
    runs = Run.objects.filter(pk__in=[handle.id for handle in handles])
    until(lambda: not runs.filter(outcome=None).exists(), what="the runs to end")
    return [handle.outcome for handle in handles]


def assert_one_run_for_each_slot(seconds):
    """For one interval with `catch_up="all"`."""
    runs = list(Run.objects.filter(origin="schedule").order_by("slot"))
    assert {b.slot - a.slot for a, b in pairwise(runs)} == {timedelta(seconds=seconds)}
    assert {run.outcome for run in runs} <= {"succeeded", None}


@contextmanager
def blocking(cluster, statement):
    """Hold a lock from another session. Yields a function that waits until someone is stuck behind it."""
    with psycopg.connect(cluster.database_url) as other:
        other.execute(statement)
        stuck = "SELECT application_name FROM pg_stat_activity WHERE %(pid)s = ANY(pg_blocking_pids(pid))"
        yield lambda: until(lambda: db.rows(stuck, pid=other.info.backend_pid))[0]["application_name"]


@contextmanager
def left_open(transaction):
    """Enter a transaction on another connection and go no further, as a frozen process would."""
    with ThreadPoolExecutor(1) as elsewhere:
        elsewhere.submit(transaction.__enter__).result()
        try:
            yield
        finally:
            elsewhere.submit(transaction.__exit__, None, None, None).exception()
            elsewhere.submit(db.disconnect).result()
