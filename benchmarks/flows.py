"""Flows of ten steps, a fan-out, and a spread over more and more processes. Each step and child writes a row."""

from functools import partial

from celery import chain

from benchmarks import flow_work as work
from benchmarks.jobs import TUNED, rate
from benchmarks.rig import Race, megabytes

FLOWS, CHILDREN, SPREAD_ROWS = 300, 1000, 960
SETTINGS = {"CELERY_IMPORTS": [work.__name__]}

WAKE = """
SELECT 1000 * extract(epoch FROM
    (SELECT max(started_at) FROM teei_jobs_attempt WHERE run_id = %s)
    - (SELECT max(ended_at) FROM teei_jobs_run WHERE parent_id = %s))::float
"""


def flows_a_second(rig):
    return {"flows/s": rate(rig, rig.size(FLOWS) * work.STEPS)["jobs/s"] / work.STEPS}


def steps_in_teei(rig):
    for number in range(rig.size(FLOWS)):
        work.steps.enqueue(number)
    rig.beat(**SETTINGS)
    rig.worker(**SETTINGS)
    return flows_a_second(rig)


def steps_in_celery(rig):
    for number in range(rig.size(FLOWS)):
        chain(work.write_plain.si(f"{number} {step}") for step in range(work.STEPS)).delay()
    rig.worker(**SETTINGS, **TUNED)
    return flows_a_second(rig)


def steps_in_dbos(rig):
    rig.prepare_peer("dbos", "fill", rig.size(FLOWS), "steps")
    rig.peer("dbos", "work")
    rig.peer("dbos", "work")
    return flows_a_second(rig)


def seconds_for(rig, rows):
    """From the parent's first row to its last, which it writes once it has every child's result."""
    return (rows + 1) / rate(rig, rows + 2)["jobs/s"]


def fan_out_in_teei(rig, children=CHILDREN):
    _, worker = rig.at_rest(rig.beat(**SETTINGS), rig.worker(**SETTINGS))
    before, handle = megabytes(worker), work.fan_out.enqueue(rig.size(children))
    seconds = seconds_for(rig, rig.size(children))
    rig.wait(lambda: handle.outcome == "succeeded")
    return {
        "s": seconds,
        "ms for each child": 1000 * seconds / rig.size(children),
        "ms from the last child to the parent": rig.value(WAKE, handle.id, handle.id),
        "MB that the worker grew": megabytes(worker) - before,
    }


def fan_out_in_celery(rig):
    rig.at_rest(rig.worker(**SETTINGS, **TUNED, CELERY_RESULT_BACKEND=rig.redis_server.url))
    work.fan_out_plain.delay(rig.size(CHILDREN))
    return {"s": seconds_for(rig, rig.size(CHILDREN))}


def fan_out_in_dbos(rig):
    rig.prepare_peer("dbos", "fill", 100)  # It polls, and so is never at rest. These show that it has started.
    rig.peer("dbos", "work")
    rig.peer("dbos", "work")
    rig.wait(lambda: rig.value("SELECT count(*) FROM club_note") == 100)
    rig.sql("DELETE FROM club_note")
    rig.prepare_peer("dbos", "fan-out", rig.size(CHILDREN))
    return {"s": seconds_for(rig, rig.size(CHILDREN))}


def spread(processes, rig):
    rows = rig.size(SPREAD_ROWS)
    rig.sql("INSERT INTO club_member (name, visits) SELECT '', 0 FROM generate_series(1, %s)", rows)
    rig.at_rest(rig.beat(**SETTINGS), rig.worker(processes, **SETTINGS))
    work.spread.enqueue()
    return {"rows/s": rows / seconds_for(rig, rows)}


def races(rig):
    yield Race(
        f"{rig.size(FLOWS):,} flows of {work.STEPS} steps, 2 processes",
        {"teei": steps_in_teei, "DBOS": steps_in_dbos, "A Celery chain, connections reused": steps_in_celery},
    )
    yield Race(
        f"A fan-out of {rig.size(CHILDREN):,}, 2 processes",
        {
            "teei": fan_out_in_teei,
            "DBOS": fan_out_in_dbos,
            "A Celery chord, connections reused": fan_out_in_celery,
            "teei, with ten times the children": partial(fan_out_in_teei, children=10 * CHILDREN),
        },
    )
    yield Race(
        f"A spread of {rig.size(SPREAD_ROWS):,} rows that each wait {work.WAIT * 1000:.0f} ms",
        {"teei, 8 processes": partial(spread, 8), "teei, 1 process": partial(spread, 1)},
    )
