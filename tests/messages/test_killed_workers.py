"""All with default settings."""

from datetime import timedelta

from teei.jobs.models import Attempt, Run, Ticket
from tests.club.tasks import keyed
from tests.faults import new_code, tasks
from tests.faults.evidence import PROMISED, attempts, effects, outcomes, ready
from tests.support import driver
from tests.support.waiting import until


def test_what_a_killed_worker_ran_and_had_prefetched_resumes_within_fifteen_seconds(cluster, broker, gate):
    cluster.settings["WITHOUT"] = ["a sign of life"]  # As behind a pooler.
    _, spare, doomed = ready(cluster.beat(wait=False), cluster.worker(wait=False), cluster.worker(wait=False))
    spare.freeze()
    doomed.freeze()
    until(lambda: broker.info()["blocked_clients"] == 0)  # Else the spare's last read could still take a message.
    doomed.thaw()
    handles = [tasks.gated.enqueue(gate.path) for _ in range(8)]
    gate.reached(by=2)
    until(lambda: doomed.output.count("] received") == 8)

    killed_at = driver.now()
    doomed.kill()
    spare.thaw()
    gate.open()

    assert outcomes(handles) == ["succeeded"] * 8
    assert sorted(map(attempts, handles)) == [[(1, "lost"), (2, "succeeded")]] * 2 + [[(1, "succeeded")]] * 6
    assert sorted(map(effects, handles)) == [[1]] * 6 + [[2]] * 2
    assert Attempt.objects.latest("started_at").started_at - killed_at < PROMISED
    assert broker.hlen("unacked") == 0  # The broker has no copy: it is not what brought them round.


def test_a_job_that_kills_its_process_fails_after_its_attempts_and_others_go_on(cluster):
    cluster.beat(wait=False)
    cluster.worker()
    poison = tasks.kills_itself.enqueue()
    others = [keyed.enqueue(number) for number in range(5)]

    assert outcomes([poison, *others]) == ["failed"] + ["succeeded"] * 5
    assert attempts(poison) == [(1, "lost"), (2, "lost"), (3, "lost")]
    assert outcomes([keyed.enqueue("afterwards")]) == ["succeeded"]


def test_a_run_that_only_new_code_knows_waits_for_a_new_worker(cluster):
    _, old = ready(cluster.beat(wait=False), cluster.worker(wait=False))
    handle = new_code.novelty.enqueue()
    until(lambda: "unregistered task" in old.output)
    long_enough = Ticket.objects.get().sent_at + timedelta(seconds=6)
    until(lambda: driver.now() > long_enough)
    assert (Run.objects.get().outcome, Ticket.objects.get().sends) == (None, 1)

    cluster.worker(wait=False, CELERY_IMPORTS=[new_code.__name__])
    old.stop()
    assert outcomes([handle]) == ["succeeded"]
    assert attempts(handle) == [(1, "succeeded")]
