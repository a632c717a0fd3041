"""Small jobs with Sentry tracing every task, each enqueued in a trace of its own."""

from functools import partial

from benchmarks import jobs
from benchmarks.rig import Race


def traced(rig, task, count=jobs.JOBS):
    filling = rig.cluster.start("fill", ["benchmarks.traced", task, str(count := rig.size(count))], {})
    rig.wait(lambda: filling.exit_code == 0)
    rig.beat()
    rig.worker(CELERY_IMPORTS=["benchmarks.work", "benchmarks.traced"], **jobs.TUNED)
    measured = jobs.rate(rig, count)
    messages = rig.value("SELECT count(DISTINCT task_id) FROM teei_jobs_attempt")
    return measured | ({"runs for each message": count / messages} if messages else {})


def races(rig):
    yield Race(
        "Small jobs, with Sentry's tracing",
        {
            "teei": partial(traced, task="small"),
            "teei, drain=50": partial(traced, task="drained"),
            "teei, batch=100, one INSERT": partial(traced, task="batched_in_sql", count=4 * jobs.JOBS),
            "Celery, connections reused": partial(traced, task="small_plain"),
        },
        most_rounds=1,
    )
