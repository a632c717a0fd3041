"""The watchdog's real passes, at the times of a scene, with alerts going to a loopback server."""

import json
from datetime import timedelta

from django.db.models.functions import Now

from teei.health.models import Alert
from teei.health.watchdog.passes import Watchdog
from teei.jobs.reports import snapshot


def posted(server):
    return [json.loads(request.body) for request in list(server.received)]


def heard(server):
    return [(alert["kind"], alert["cause"]) for alert in posted(server)]


class Watching:
    def __init__(self, scene, hook, monkeypatch):
        self.scene, self.hook = scene, hook
        self.watchdog = Watchdog(timedelta(0))
        take = snapshot.take
        monkeypatch.setattr(snapshot, "take", lambda now=None, **how: take(now or scene.now, **how))
        monkeypatch.setattr("teei.health.watchdog.sending.GIVE_UP_AFTER", timedelta(days=36500))  # Scenes are past.

    def restart(self, patience=0):
        self.watchdog = Watchdog(timedelta(seconds=patience))

    def at(self, *times):
        """Make a pass at each time, and return the alerts that arrived, as (kind, cause)."""
        before = len(self.hook.received)
        for time in times:
            self.scene.tick(time)
            self.watchdog.make_pass()
            self.watchdog.finish()
        return heard(self.hook)[before:]


def retry_now():
    Alert.objects.filter(sent_at=None).update(next_try_at=Now())
