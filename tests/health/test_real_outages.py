"""Real beats, workers and watchdogs, with short graces."""

import threading

from teei.health.models import Alert, Incident, Watch
from teei.jobs import db
from teei.jobs.models import Marker
from tests.club import tasks
from tests.health.scene import entry
from tests.health.watching import heard, posted
from tests.jobs.outbox.servers import answer
from tests.support.waiting import until

QUICK = ("--interval", "0.5", "--patience", "2")


def test_stopping_beat_the_workers_or_redis_is_one_alert_that_names_it_and_one_recovery(cluster, redis_server, web):
    cluster.settings.update(
        CELERY_BEAT_SCHEDULE={"job": entry(1, tasks.note), "plain": entry(1, tasks.plain)},
        JOBS_TASKS={task.name: {"grace": 5} for task in (tasks.note, tasks.plain)},
        HEALTH_ALERT_WEBHOOKS=[web.url],
    )
    beat, worker = cluster.beat(wait=False), cluster.worker(concurrency=1)
    until(lambda: Marker.objects.exclude(last_success=None).count() == 2)
    for _ in range(2):
        cluster.manage("watchdog", *QUICK)
    until(Watch.last_pass_here)

    def outage(stop, start):
        web.received.clear()
        stop()
        until(Incident.objects.filter(closed_at=None, affected=["job", "plain"], alerts__sent_at__isnull=False).exists)
        start()
        until(lambda: len(web.received) > 1)
        recovered = db.now()
        until(
            lambda: Marker.objects.filter(last_slot__gt=recovered).count() == 2 and Watch.last_pass_here() > recovered
        )
        return heard(web), posted(web)[0]["reason"]

    alerts, reason = outage(beat.stop, lambda: cluster.beat(wait=False))
    assert alerts == [("opened", "no_owner"), ("recovered", "no_owner")]
    assert reason.startswith("No beat owns the schedule")

    alerts, reason = outage(worker.stop, lambda: cluster.worker(concurrency=1, wait=False))
    assert alerts == [("opened", "no_worker"), ("recovered", "no_worker")]
    assert reason.startswith("No worker is running")

    alerts, reason = outage(redis_server.stop, redis_server.start)
    assert alerts == [("opened", "broker_down"), ("recovered", "broker_down")]
    assert reason.startswith("Redis is not answering")
    assert Alert.objects.count() == 6


def test_an_alert_that_was_decided_but_not_sent_is_sent_after_a_restart(cluster, web):
    release = threading.Event()
    web.replies = [lambda handler: release.wait(60), answer()]
    cluster.settings.update(HEALTH_ALERT_WEBHOOKS=[web.url], CELERY_BROKER_URL="redis+socket:///no-such-broker")
    doomed = cluster.manage("watchdog", "--interval", "3600", "--patience", "0")
    until(lambda: web.received)
    doomed.kill()
    release.set()
    assert Alert.objects.get().sent_at is None

    restarted = cluster.manage("watchdog", *QUICK)
    until(lambda: Alert.objects.get().sent_at)
    first, second = posted(web)
    assert first == second
    restarted.stop()
    assert "Traceback" not in restarted.output
