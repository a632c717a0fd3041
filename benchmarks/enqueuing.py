"""What one enqueue costs its caller, and how soon an idle worker starts the run."""

import time
from contextlib import nullcontext
from functools import partial
from statistics import median, quantiles

import procrastinate
import psycopg
from django.db import transaction

from benchmarks import work
from benchmarks.rig import Race
from tests.club.models import Note

CALLS, STARTS, APART = 2000, 300, 0.03
#: The first runs open the connections.
WARM_UP = 10


def timed(rig, call, atomic, commits):
    seconds = []
    with nullcontext() if commits else atomic():
        for number in range(rig.size(CALLS)):
            began = time.perf_counter()
            with atomic() if commits else nullcontext():
                call(str(number))
            seconds.append(time.perf_counter() - began)
    return {"ms": 1000 * median(seconds)}


def teei(rig, commits):
    measured = timed(rig, work.small.enqueue, transaction.atomic, commits)
    assert rig.value("SELECT count(*) FROM teei_jobs_ticket") == rig.size(CALLS)
    return measured


def defer(rig, commits):
    rig.prepare_peer("procrastinate", "fill", 0)
    app = procrastinate.App(connector=procrastinate.SyncPsycopgConnector(conninfo=rig.postgres.url))
    task = app.task(name="small")(work.hang)
    with app.open(), psycopg.connect(rig.postgres.url, autocommit=True) as connection:
        measured = timed(
            rig, lambda text: task.configure(connection=connection).defer(text=text), connection.transaction, commits
        )
    assert rig.value("SELECT count(*) FROM procrastinate_jobs") == rig.size(CALLS)
    return measured


def until_start(rig, task, **settings):
    rig.at_rest(rig.beat(), rig.worker(**settings))
    for _ in range(count := rig.size(STARTS) + WARM_UP):
        task.delay(time.time())
        time.sleep(APART)
    rig.wait(lambda: Note.objects.count() == count)
    waits = [float(text) * 1000 for text in Note.texts()[WARM_UP:]]
    return {"ms, 99th percentile": quantiles(waits, n=100, method="inclusive")[98], "ms, median": median(waits)}


def races(rig):
    for title, commits in (("One call in an open transaction", False), ("One call, with its own commit", True)):
        yield Race(title, {"teei": partial(teei, commits=commits), "Procrastinate": partial(defer, commits=commits)})
    yield Race(
        "From the call to the first line of the job, idle",
        {
            "teei": partial(until_start, task=work.prompt),
            "Celery": partial(until_start, task=work.prompt_plain, CELERY_DB_REUSE_MAX=1_000_000),
        },
    )
