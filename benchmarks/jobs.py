"""A backlog of small jobs that each write a row, drained by two processes."""

from functools import partial
from importlib.util import find_spec
from uuid import uuid4

from benchmarks import work
from benchmarks.rig import Race

#: Each contender gets enough for several seconds.
JOBS, MANY = 5000, 50_000
TUNED = {"CELERY_DB_REUSE_MAX": 1_000_000}


def rate(rig, count):
    """From the first row written to the last, so that no contender pays for starting up."""
    rig.wait(lambda: rig.value("SELECT count(*) FROM club_note") >= count)
    rows, distinct, seconds = rig.sql(
        "SELECT count(*), count(DISTINCT text), extract(epoch FROM max(at) - min(at))::float FROM club_note"
    )[0]
    assert rows == distinct == count, (rows, distinct)
    return {"jobs/s": (count - 1) / seconds}


def fill(count, task=work.small):
    prefix = uuid4().hex
    return [handle.id for handle in task.enqueue_many((f"{prefix}:{n}",) for n in range(count))]


def check_recorded(rig, ids):
    rig.wait(lambda: not rig.value("SELECT count(*) FROM teei_jobs_ticket"))
    assert rig.value("SELECT count(*) FROM teei_jobs_run WHERE id = ANY(%s) AND outcome = 'succeeded'", ids) == len(ids)


def teei(rig, jobs=JOBS, task=work.small):
    ids = fill(rig.size(jobs), task)
    rig.beat()
    rig.wait(lambda: rig.value("SELECT count(*) FROM teei_jobs_lease"))
    rig.worker()
    measured = rate(rig, len(ids))
    check_recorded(rig, ids)
    return measured


def celery(rig, task=work.small_plain, jobs=JOBS, **settings):
    for n in range(rig.size(jobs)):
        task.delay(str(n))
    rig.worker(**settings)
    return rate(rig, rig.size(jobs))


def peer(name, rig, jobs=JOBS):
    rig.prepare_peer(name, "fill", rig.size(jobs))
    rig.peer(name, "work")
    rig.peer(name, "work")
    return rate(rig, rig.size(jobs))


def races(rig):
    yield Race(
        "Small jobs, 2 processes",
        {
            "teei, guarded and recorded": teei,
            "teei, drain=50": partial(teei, jobs=2 * JOBS, task=work.drained),
            "teei, batch=100, one INSERT": partial(teei, jobs=MANY, task=work.batched_in_sql),
            "teei, batch=100, bulk_create": partial(teei, jobs=MANY, task=work.batched),
            "Celery": partial(celery, jobs=JOBS // 2),
            "Celery, connections reused": partial(celery, **TUNED),
            "The same, with a run's round trips": partial(celery, task=work.small_floor, **TUNED),
            "Procrastinate": partial(peer, "procrastinate"),
            "DBOS": partial(peer, "dbos", jobs=JOBS // 2),
            # It needs Python 3.12.
            **({"Oban": partial(peer, "oban", jobs=4 * JOBS)} if find_spec("oban") else {}),
            "PgQueuer": partial(peer, "pgqueuer", jobs=MANY),
        },
    )
