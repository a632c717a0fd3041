"""A watchdog of release 1 hands its incidents over, and runs beside a new one."""

from django.db.models import F
from django_celery_beat.models import IntervalSchedule, PeriodicTask

from teei.health.models import Incident, Watch
from tests.health.watching import heard
from tests.jobs.outbox.servers import web_server
from tests.upgrade.releases import Console, task_name


def test_what_release_1_alerted_is_not_alerted_again_by_either_watchdog(releases):
    old, new = releases
    hourly = IntervalSchedule.objects.create(every=1, period="hours")
    PeriodicTask.objects.bulk_create(
        PeriodicTask(name=name, task=task_name("tick"), interval=hourly, args="not JSON") for name in "abc"
    )

    def broken():
        return Incident.objects.filter(cause="broken_row", closed_at=None).count()

    with web_server() as hook:
        settings = {"HEALTH_ALERT_WEBHOOKS": [hook.url]}
        consoles = {each: each.start("watchdog", ["tests.upgrade.console"], settings, Console) for each in releases}

        def watch(release):
            before = len(hook.received)
            consoles[release].ask(do="command", arguments=["watchdog", "--once"])
            return heard(hook)[before:]

        assert watch(old).count(("opened", "broken_row")) == 3
        new.command("migrate")
        assert (watch(old), broken()) == ([], 3)
        assert (watch(new), watch(old), watch(new), broken()) == ([], [], [], 1)

        # When the new one has gone, or without its lead, release 1 takes over and splits the incident.
        Watch.objects.update(last_pass=F("last_pass") - Watch.LEAD)
        assert (watch(old).count(("opened", "broken_row")), broken()) == (3, 3)
