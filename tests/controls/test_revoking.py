"""Celery's revoke and terminate, which are what Flower's buttons send."""

import json
from uuid import uuid4

import pytest
from celery import current_app

from teei.jobs import operations
from teei.jobs.ledger.cancel import revoke
from teei.jobs.models import Action, Run, Ticket
from tests.controls import tasks
from tests.controls.helpers import end_of, go_without, is_idle, start
from tests.support import driver
from tests.support.waiting import until

KINDS = (tasks.waits, tasks.waits_once, tasks.plain, tasks.late)


@pytest.mark.versions
def test_revoke_and_terminate_end_a_run_as_cancelled_and_say_who_did_it(cluster, new_gate):
    worker = cluster.worker(concurrency=len(KINDS))
    gate, never = new_gate(), new_gate()
    running = [start(task, gate.path) for task in KINDS]
    gate.reached(by=len(KINDS))
    waiting = [start(task, never.path) for task in KINDS] + [tasks.waits.using(run_after=3600).enqueue(never.path).id]

    current_app.control.revoke([*map(str, waiting + running), "no run's id"])
    reasons = {(run.outcome, run.reason) for run in map(end_of, waiting)}
    assert reasons == {("cancelled", "Revoked by a Celery command, as from Flower.")}
    assert [driver.state(run) for run in running] == ["running"] * len(KINDS)  # As in Celery.

    current_app.control.revoke(list(map(str, running)), terminate=True, who="ann", why="Wrong data.")
    assert {(run.outcome, run.reason) for run in map(end_of, running)} == {
        ("cancelled", "Terminated by ann. Wrong data.")
    }
    until(lambda: is_idle(worker))
    assert [driver.attempts(run) for run in running + waiting] == [[(1, "cancelled")]] * 4 + [[]] * 5
    assert Action.objects.filter(verb="cancel", who="ann").count() == len(KINDS)

    gate, stamps = new_gate(), {"batch": "march"}
    stamped = start(tasks.plain, gate.path, headers=json.dumps({"stamped_headers": ["batch"], "stamps": stamps}))
    gate.reached()
    until(lambda: not is_idle(worker))
    current_app.control.revoke_by_stamped_headers(stamps, terminate=True)
    assert end_of(stamped).outcome == "cancelled"

    go_without("hearing a revoke")
    gate = new_gate()
    unheard = start(tasks.plain, gate.path)
    gate.reached()
    current_app.control.revoke(str(unheard), terminate=True)
    assert end_of(unheard).outcome == "failed"


def test_a_revoke_outlasts_an_outage_and_ends_a_run_whose_attempt_it_let_finish(cluster, postgres, gate):
    worker = cluster.worker(concurrency=1)
    delayed = tasks.waits.using(run_after=3600).enqueue(gate.path).id
    postgres.stop()
    current_app.control.revoke(str(delayed))
    until(lambda: "flagged as revoked" in worker.output and "report this worker" in worker.output)
    postgres.start()
    driver.disconnect()
    assert end_of(delayed).outcome == "cancelled"

    running = start(tasks.waits, gate.path)
    gate.reached()
    current_app.control.revoke(str(running), reply=True, limit=1, timeout=60)
    driver.lose(running)
    driver.send_ready()
    assert (end_of(running).outcome, driver.attempts(running)) == ("cancelled", [(1, "lost")])


def test_a_revoke_that_is_repeated_or_late_touches_neither_the_log_nor_a_retry(worker):
    run = tasks.waits.enqueue("").id
    revoke([run, uuid4()])
    revoke([run], terminate=True)
    operations.retry(run, who="ann")
    revoke([run], terminate=True)
    assert (Run.objects.get().outcome, Action.objects.filter(verb="cancel").count()) == (None, 1)

    revoke([Ticket.objects.get().message_id])
    assert Run.objects.get().outcome == "cancelled"
