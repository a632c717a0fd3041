import os
import signal
from contextlib import suppress
from dataclasses import replace
from datetime import timedelta

import psutil
import pytest
from django.db import DatabaseError

from teei.jobs import db, fence, registry
from teei.jobs.errors import Fenced
from teei.jobs.ledger import claiming, ending
from teei.jobs.models import Ended, Ticket
from teei.jobs.worker.intake import HEAD_START
from teei.stack import trees
from tests.club.models import Note
from tests.club.tasks import note
from tests.faults import tasks
from tests.faults.evidence import attempts, outcomes, ready
from tests.support.waiting import until


def test_a_job_that_hangs_is_stopped_at_its_limit_when_celery_cannot_do_it(cluster, redis_server, new_gate):
    """The second worker is the control: it has only Celery's limit, and its job runs on."""
    _, *workers = ready(
        cluster.beat(wait=False),
        cluster.worker("-Q", "timed", wait=False),
        cluster.worker("-Q", "untimed", wait=False, WITHOUT=["timer"]),
    )

    def hang_during(fault):
        gates = {"timed": new_gate(), "untimed": new_gate()}
        handles = [tasks.hangs.apply_async([gate.path], queue=queue) for queue, gate in gates.items()]
        children = [psutil.Process(*gate.reached()) for gate in gates.values()]
        past_both_limits = db.now() + timedelta(seconds=3 + HEAD_START + 1.5)
        fault()
        assert outcomes(handles) == ["failed", "failed"]
        assert attempts(handles[0]) == [(1, "timed_out")]
        until(lambda: db.now() > past_both_limits)
        assert [trees.is_alive(child) for child in children] == [False, True]

    def signal_parents(number):
        for worker in workers:
            os.kill(worker.pid, number)

    hang_during(lambda: signal_parents(signal.SIGSTOP))
    signal_parents(signal.SIGCONT)
    hang_during(redis_server.kill)


@pytest.fixture
def hold(transactional_db):
    """An attempt with a second to live, in a process that nothing will stop."""
    policy = replace(registry.policy(note.name), time_limit=1)
    return claiming.claim(note.using(run_after=-1).enqueue().id, policy, worker="here", task_id="")


def pass_the_deadline():
    deadline = Ticket.objects.get().deadline
    until(lambda: db.now() > deadline)


@pytest.mark.parametrize(("gated", "written"), [(True, []), (False, ["late"])])
def test_the_database_refuses_a_commit_past_the_deadline_but_for_its_trigger(hold, gated, written):
    with suppress(DatabaseError), fence.transaction(hold):
        if not gated:
            db.rows("SET CONSTRAINTS teei_jobs_deadline IMMEDIATE")
        Note.write("late")
        pass_the_deadline()
        reached_commit = True
    assert reached_commit
    assert Note.texts() == written


def test_past_the_deadline_an_attempt_can_neither_renew_nor_begin_nor_succeed(hold):
    pass_the_deadline()
    assert not claiming.renew(hold)
    with pytest.raises(Fenced), fence.transaction(hold):
        pass
    assert not ending.end(hold, ending.Ending(Ended.SUCCEEDED))
    assert ending.end(hold, ending.Ending(Ended.TIMED_OUT))
