import re

from teei.jobs.compat import reconnecting
from teei.jobs.models import Run
from tests.club.models import Note
from tests.club.tasks import keyed
from tests.faults import tasks
from tests.faults.evidence import assert_one_run_for_each_slot, attempts, outcomes, ready
from tests.support import driver
from tests.support.engine import entry
from tests.support.waiting import until


def test_queued_runs_survive_an_emptied_redis_and_a_crash_of_both_servers(cluster, broker, postgres, redis_server):
    cluster.settings["CELERY_BEAT_SCHEDULE"] = {"often": entry(0.5, options={"queue": "unconsumed"})}
    beat, worker = ready(cluster.beat(wait=False), cluster.worker("-l", "warning", wait=False))

    def lose_the_queue(keys, *servers):
        worker.freeze()
        until(lambda: broker.info()["blocked_clients"] == 0)  # Its last read has timed out.
        handles = [keyed.enqueue(key) for key in keys]
        until(lambda: broker.llen("celery") >= 8)  # As many as it prefetches. The rest wait for their room.
        logged = {member: len(member.output) for member in (beat, worker)}
        for server in servers:
            server.kill()
        worker.thaw()
        until(lambda: "will keep trying" in beat.output[logged[beat] :])
        for server in servers:
            server.start()
        driver.disconnect()
        broker.connection_pool.disconnect()

        assert outcomes(handles) == ["succeeded"] * 30
        until(Run.objects.filter(origin="schedule", slot__gt=driver.now()).exists)
        for member, before in logged.items():
            entries = re.findall(r"^\[", member.output[before:], re.MULTILINE)  # Older Celery logs tracebacks.
            assert 0 < len(entries) <= 30, member.output[before:]

    lose_the_queue(range(30), redis_server)
    lose_the_queue(range(30, 60), redis_server, postgres)
    assert sorted(map(int, Note.texts())) == list(range(60))
    assert_one_run_for_each_slot(0.5)


def test_a_worker_with_a_run_in_hand_outlives_redis(cluster, broker, redis_server, new_gate):
    """The second worker is the control: it has only Celery's clean-up, which ends it if a read was pending."""
    protected, bare = ready(
        cluster.worker("-Q", "protected", wait=False),
        cluster.worker("-Q", "bare", wait=False, WITHOUT=["reconnecting"]),
    )
    for crashes in range(1, 6 if reconnecting.AFFECTED.holds else 3):
        gate = new_gate()
        handle, _ = (tasks.idle.apply_async([gate.path], queue=queue) for queue in ("protected", "bare"))
        gate.reached(by=2)
        until(lambda: broker.info()["blocked_clients"] == 2)
        redis_server.kill()
        for worker in (protected, bare):
            until(lambda: worker.output.count("Connection to broker lost") >= crashes)  # noqa: B023
        redis_server.start()
        broker.connection_pool.disconnect()
        driver.disconnect_from_broker()
        gate.open()
        assert outcomes([handle]) == ["succeeded"]
        assert attempts(handle) == [(1, "succeeded")]
        until(lambda: not bare.pid or bare.output.count("Connected to redis") > crashes)  # noqa: B023
        if not bare.pid:
            break

    crashed = "Unrecoverable error: AttributeError" in bare.output
    assert crashed == reconnecting.AFFECTED.holds, "Another range of versions needs reconnecting.py."
    assert outcomes([keyed.apply_async(["afterwards"], queue="protected")]) == ["succeeded"]
