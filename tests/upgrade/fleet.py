"""Beats and workers of both releases on one database, rearranged between tests with as few starts as can be."""

import json
from datetime import UTC, datetime, timedelta
from itertools import count

from celery.schedules import crontab
from django.db.models.functions import Now

from teei.jobs.models import Lease, Run
from tests.support.waiting import until
from tests.upgrade.releases import ready, task_name

TICK = timedelta(seconds=1)
MONTH_GONE_BY = (datetime.now(UTC) - timedelta(days=100)).date().replace(day=1)


def schedule():
    """But for the tick, the next slot of each is months away, and a test backfills those of a month gone by."""
    hourly = crontab(minute=0, month_of_year=MONTH_GONE_BY.month)
    arguments = {"in_turn": [], "latched": [], "stubborn": [], "routed": [], "plain": ["plain", 1]}
    seldom = {job: {"task": task_name(job), "schedule": hourly, "args": args} for job, args in arguments.items()}
    return {"tick": {"task": task_name("tick"), "schedule": TICK}, **seldom}


def wake_deposed(beat):
    told = beat.output.count("has taken over")
    beat.thaw()
    until(lambda: beat.output.count("has taken over") > told, what=f"{beat.name} to stand by")


class Fleet:
    def __init__(self, old, new):
        self.old, self.new = old, new
        self.releases = {"old": old, "new": new}
        #: By release, the one that is running.
        self.beats, self.workers = {}, {}
        self._days = {name: (MONTH_GONE_BY + timedelta(days=n) for n in count()) for name in schedule()}
        for release in (old, new):
            release.settings["CELERY_BEAT_SCHEDULE"] = schedule()

    def __iter__(self):
        return iter(self.releases.values())

    def arrange(self, owner, workers):
        """That release's beat owns the schedule, and each of those has one worker. A beat stays on as standby."""
        if owner not in self.beats:
            self.beats[owner] = self.releases[owner].beat()
        for name in set(workers) - set(self.workers):
            self.workers[name] = self.releases[name].worker()
        ready(*self.beats.values(), *self.workers.values())
        for name in set(self.workers) - set(workers):
            self.workers.pop(name).stop()
        self._hand_over(self.beats[owner])

    def owns(self, beat):
        return Lease.objects.filter(name__endswith=f":{beat.pid}").exists()

    def _hand_over(self, heir):
        """The owner freezes, its lease is cut short to save the wait, and it wakes to find itself deposed."""

        def has_taken_over():
            Lease.objects.exclude(name__endswith=f":{heir.pid}").update(expires_at=Now())
            return self.owns(heir)

        others = [] if self.owns(heir) else [beat for beat in self.beats.values() if beat is not heir]
        for beat in others:
            beat.freeze()
        heir.wait_for(has_taken_over)
        for beat in others:
            wake_deposed(beat)

    def backfill(self, release, name, slots):
        """That many hours from midnight, of a day that no test has had. Returns their runs, oldest first."""
        day = next(self._days[name])
        hours = ("--from", f"{day}T00:00", "--to", f"{day}T{slots - 1:02}:00")
        assert len(json.loads(release.command("jobs", "backfill", name, *hours, "--json"))["slots"]) == slots
        runs = Run.objects.filter(cursor__name=name, slot__date=day).order_by("slot")
        return list(runs.values_list("pk", flat=True))
