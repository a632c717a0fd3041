import os
import signal
import time
from datetime import timedelta

from teei.jobs.models import Run
from tests.club.models import Note
from tests.club.tasks import keyed
from tests.faults import tasks
from tests.faults.evidence import assert_one_run_for_each_slot, attempts, outcomes, ready
from tests.support import driver, seams
from tests.support.engine import SimulatedBeat, entry
from tests.support.waiting import until


def test_after_twenty_seconds_without_postgresql_everything_resumes_with_a_few_log_lines(cluster, postgres, new_gate):
    cluster.settings["CELERY_BEAT_SCHEDULE"] = {"often": entry(1, options={"queue": "unconsumed"})}
    beat, worker = ready(cluster.beat(wait=False), cluster.worker("-l", "warning", concurrency=3, wait=False))
    during, after = new_gate(), new_gate()
    ends_during, ends_after = tasks.idle.enqueue(during.path), tasks.idle.enqueue(after.path)
    during.reached(), after.reached()
    until(Run.objects.filter(origin="schedule").exists)
    os.kill(worker.pid, signal.SIGSTOP)  # So that it fetches these thirty while it cannot claim them.
    queued = [keyed.enqueue(number) for number in range(30)]
    logged = {member: len(member.output) for member in (beat, worker)}

    driver.disconnect()
    postgres.stop()
    os.kill(worker.pid, signal.SIGCONT)
    during.open()
    time.sleep(20)  # The outage itself: two leases long.
    postgres.start()
    back_at = driver.now()

    assert outcomes([ends_during, *queued]) == ["succeeded"] * 31
    until(Run.objects.filter(slot__gt=back_at + timedelta(seconds=11)).exists)  # By now the reaper has had its turn.
    after.open()
    assert outcomes([ends_after]) == ["succeeded"]
    assert [attempts(run) for run in (ends_during, ends_after, *queued)] == [[(1, "succeeded")]] * 32
    assert sorted(map(int, Note.texts())) == list(range(30))
    assert_one_run_for_each_slot(1)
    for member, before in logged.items():
        assert 2 <= len(member.output[before:].splitlines()) <= 12, member.output[before:]


def test_an_outcome_that_a_stopping_worker_cannot_store_is_left_to_its_lease(worker, postgres, tune, caplog):
    handle = keyed.enqueue("a")
    succeed = seams.current("noting a success")

    def succeed_as_the_database_goes(*args):
        postgres.stop()
        return succeed(*args)

    tune("is stopping", lambda: True)
    tune("a stopping worker stores for", 0)
    tune("noting a success", succeed_as_the_database_goes)
    try:
        worker.deliver(worker.fetch())
    finally:
        postgres.start()
    tune("noting a success", succeed)
    tune("is stopping", lambda: False)
    assert f"The outcome (succeeded) of run {handle.id} of {keyed.name} went unrecorded" in caplog.text
    assert (handle.outcome, Note.texts()) == (None, ["a"])

    SimulatedBeat().tick(driver.now() + timedelta(seconds=11))
    worker.run_due()
    assert (attempts(handle), Note.texts()) == ([(1, "lost"), (2, "succeeded")], ["a"])
