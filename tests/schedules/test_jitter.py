from collections import Counter
from datetime import timedelta

import pytest

from teei.jobs import job
from teei.jobs.models import Run
from tests.health.scene import gist
from tests.schedules.helpers import put, slots, today
from tests.support import driver
from tests.support.controls import must_fail
from tests.support.engine import SimulatedBeat, ledger

SECOND = timedelta(seconds=1)


@job(jitter=300)
def digest(run):
    pass


def named(seconds):
    """A name with that offset."""
    return next(name for n in range(100_000) if driver.policy(digest).offset(name := f"d{n}") == seconds * SECOND)


def test_ten_thousand_names_spread_evenly_and_no_release_moves_one():
    offset = driver.policy(digest).offset
    in_ten_seconds = Counter(offset(f"digest {tenant}") // (10 * SECOND) for tenant in range(10_000))
    assert sorted(in_ten_seconds) == list(range(30))
    assert 270 < min(in_ten_seconds.values()) < max(in_ten_seconds.values()) < 400
    assert offset("digest 1") == 105.0 * SECOND


def test_each_task_starts_at_its_own_offset_and_keeps_its_slot(worker):
    names = [named(seconds) for seconds in (0, 120, 297)]
    for name in names:
        put("08:00", "0 9 * * *", name, digest)
    beat, started = SimulatedBeat().tick(today("08:00")), []
    for time in ("09:00", "09:01:59", "09:02", "09:04:56", "09:04:57"):
        beat.tick(today(time))
        started.append(len(worker.run_due()))
    assert (started, [slots(name) for name in names]) == ([1, 0, 1, 0, 1], [["09:00"]] * 3)


def test_a_jitter_longer_than_the_period_skips_no_slot(worker):
    put("08:59:30", "* * * * *", name := named(120), digest)
    SimulatedBeat().run_through(today("08:59:30"), today("09:05:30"), 30 * SECOND, worker.run_due)
    assert [how for _, how, _ in ledger()] == ["succeeded"] * 4
    assert slots(name) == ["09:00", "09:01", "09:02", "09:03"]


@pytest.mark.parametrize(("time", "how"), [("09:02:59", None), ("09:03:01", "late")])
def test_max_late_counts_from_the_offset(worker, settings, time, how):
    settings.JOBS_TASKS = {digest.name: {"max_late": 60}}
    put("08:00", "0 9 * * *", named(120), digest)
    SimulatedBeat().tick(today("08:00")).tick(today(time))
    assert ledger() == [(today("09:00"), how, 1)]


def test_a_new_timing_keeps_the_slot_that_jitter_still_holds(worker):
    put("08:00", "0 9 * * *", name := named(120), digest)
    beat = SimulatedBeat().tick(today("08:00")).tick(today("09:00"))
    put("09:01", "0 10 * * *", name, digest)
    beat.tick(today("09:01"))
    assert Run.objects.values_list("slot", "ticket__due_at").get() == (today("09:00"), today("09:02"))


def test_health_waits_out_the_jitter_and_no_longer(scene):
    put("08:00", "0 9 * * *", name := named(297), digest)
    scene.start("08:00")
    assert scene.verdict(name, "09:04:50").severity != "critical"
    scene.stop_beat()
    assert gist(scene.verdict(name, "09:06:10")) == ("unknown", "critical", "no_owner")


def test_without_that_it_is_overdue_before_its_time(remove_guard, request):
    remove_guard("allowing for jitter")
    must_fail(test_health_waits_out_the_jitter_and_no_longer, request)


def test_a_new_interval_counts_from_the_slot_that_jitter_still_held(worker):
    put("08:00", 3600, name := named(120), digest)
    beat = SimulatedBeat().tick(today("08:00"))
    put("09:01", 3900, name, digest)
    beat.tick(today("09:01")).run_through(today("09:02"), today("10:10"), after_each=worker.run_due)
    assert slots(name) == ["09:00", "10:05"]
