"""Arming, several deployments on one database, and a router that must change nothing."""

from datetime import timedelta

import pytest
from celery.schedules import crontab
from django.db import connections

from teei.jobs import conf, operations
from teei.jobs.errors import Refused
from teei.jobs.models import Lease, Run, RunSummary, Ticket
from tests.club import tasks
from tests.club.models import Note
from tests.jobs.examples import reminder, theirs
from tests.support import driver
from tests.support.engine import SimulatedBeat, at, entry, ledger


@pytest.mark.parametrize(
    ("armed", "runs"),
    [
        (["*"], True),
        ([" Reminders "], True),
        ("rooms, reminders", True),
        (["default"], False),
        ([], False),
        (None, False),
    ],
)
def test_a_worker_runs_only_what_is_armed(worker, settings, armed, runs):
    handle = reminder.enqueue()
    settings.JOBS_ARMED = armed
    worker.run_due()
    assert (handle.outcome, Note.objects.count()) == (("succeeded", 1) if runs else (None, 0))


def test_built_in_jobs_are_armed_wherever_anything_is():
    assert [conf.arms(groups, "teei") for groups in (["reminders"], [], None)] == [True, False, False]


def test_the_slots_of_a_disarmed_group_are_skipped_and_do_not_pile_up(db, settings):
    settings.JOBS_ARMED = ["default"]
    SimulatedBeat({"r": entry(crontab(), reminder)}).run_through("2026-03-02 10:00", "2026-03-02 10:05")
    assert ledger() == [(at("2026-03-02 10:01"), "disarmed", 5)]
    with pytest.raises(Refused, match="does not arm"):
        operations.run_now(Run.objects.get().cursor.periodic_task, who="test")


@pytest.mark.parametrize(("deployment", "owns"), [("default", True), ("academy", False)])
def test_only_the_owning_deployment_takes_the_lease(worker, settings, deployment, owns):
    settings.JOBS_DEPLOYMENT = deployment
    candidate = driver.candidate()
    candidate.tick()
    assert Lease.objects.exists() is owns
    candidate.withdraw()


def test_a_run_that_nobody_there_takes_is_a_failure_to_dispatch(worker):
    beat = SimulatedBeat({"t": entry(crontab(0), theirs)}).tick("2026-03-02 09:59").tick("2026-03-02 10:00")
    worker.send()
    ticket = Ticket.objects.get()
    beat.tick("2026-03-02 11:00")
    assert list(Run.objects.order_by("slot").values_list("outcome", "completed_at")) == [
        ("undispatched", None),
        (None, None),
    ]

    beat.owner.make_pass(ticket.answer_by + timedelta(seconds=1))
    marker = RunSummary.objects.get()
    assert marker.last_undispatched
    assert (marker.last_run, marker.last_degraded, Note.texts()) == (None, None, [])


class ToReplica:
    def db_for_read(self, model, **hints):
        return "replica" if model._meta.app_label != "club" else None

    db_for_write = db_for_read


def test_routers_have_no_say(worker, settings):
    assert "replica" not in connections  # So any query that a router steers would raise.
    settings.DATABASE_ROUTERS = [ToReplica()]
    beat = SimulatedBeat({"a": entry(crontab(), "flaky", args=[1])}).tick("2026-03-02 10:00").tick("2026-03-02 10:01")
    tasks.keyed.using(key="k").enqueue("a")
    worker.run_due()
    SimulatedBeat({"b": entry(60, "note")}).tick("2026-03-02 10:02")
    task = beat.row("b")
    operations.pause(task, who="test")
    operations.run_now(task, who="test")
    operations.reset_to_pinned(task, who="test")
    worker.run_due()
    assert Note.objects.count() == 3
