import os
import signal
from contextlib import suppress
from datetime import timedelta

import psutil
import pytest
from django.db import DatabaseError

from teei.jobs.errors import Fenced
from teei.jobs.models import Ticket
from teei.stack import trees
from tests.club.models import Note
from tests.club.tasks import note
from tests.faults import tasks
from tests.faults.evidence import attempts, outcomes, ready
from tests.support import driver, seams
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
        past_both_limits = driver.now() + timedelta(seconds=3 + seams.current("head start of a time limit") + 1.5)
        fault()
        assert outcomes(handles) == ["failed", "failed"]
        assert attempts(handles[0]) == [(1, "timed_out")]
        until(lambda: driver.now() > past_both_limits)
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
    return driver.start(note.using(run_after=-1).enqueue().id, note, time_limit=1)


def pass_the_deadline():
    deadline = Ticket.objects.get().deadline
    until(lambda: driver.now() > deadline)


@pytest.mark.parametrize(("gated", "written"), [(True, []), (False, ["late"])])
def test_the_database_refuses_a_commit_past_the_deadline_but_for_its_trigger(hold, remove_guard, gated, written):
    with suppress(DatabaseError), hold.transaction():
        if not gated:
            remove_guard("deadline at commit")
        Note.write("late")
        pass_the_deadline()
        reached_commit = True
    assert reached_commit
    assert Note.texts() == written


def test_past_the_deadline_an_attempt_can_neither_renew_nor_begin_nor_succeed(hold):
    pass_the_deadline()
    assert not hold.renew()
    with pytest.raises(Fenced), hold.transaction():
        pass
    assert not hold.succeed()
    assert hold.time_out()
