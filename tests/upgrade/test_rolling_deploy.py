"""Beats and workers of release 1 run beside new ones, on a database that is migrated under them.

To extend this, add a job to tasks.py, and a test: to `Promises` if it must hold in every line-up, else to one
line-up's class. Any test can run alone. The order of the classes only keeps the starts of processes few.
"""

import json
import re
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from itertools import pairwise
from uuid import uuid4

import pytest
from django.db.models import F

from teei.jobs.models import Attempt, Lease, Node, Run, Ticket
from teei.jobs.policies.policy import Policy
from tests.club.models import Latch
from tests.support import driver
from tests.support.unguarded import without
from tests.support.waiting import until
from tests.upgrade.evidence import (
    assert_sweep_resumed,
    attempts,
    notes,
    outcomes,
    peak,
    queued,
    running,
    start_sweep,
    succeed,
    tickets,
    wait_until_halfway,
)
from tests.upgrade.fleet import TICK, Fleet

#: The owner looks for lost messages about once a second.
A_LOOK = timedelta(seconds=1.5)
EXPECTED = re.compile("RetryLater|ChildFailed|no attribute 'step'")
IN_A_TRANSACTION = "SELECT 1 FROM pg_stat_activity WHERE application_name LIKE 'teei:' || %(run)s || ':%%'"
WAITS_FOR_TICKETS = """
SELECT 1 FROM pg_locks WHERE relation = 'teei_jobs_ticket'::regclass AND mode = 'AccessExclusiveLock' AND NOT granted
"""


@pytest.fixture(scope="module")
def migrated_fleet(releases):
    """The migration meets an open transaction of release 1, and statements that its worker has prepared."""
    fleet = Fleet(*releases)
    fleet.arrange("old", ["old"])
    succeed(*(fleet.old.enqueue("keyed", f"before {number}") for number in range(20)))
    under_way = fleet.old.enqueue("enqueues", "enqueued during the migration", "migrating")
    until(lambda: driver.sql(IN_A_TRANSACTION, run=under_way.hex))
    with ThreadPoolExecutor(1) as elsewhere:
        migration = elsewhere.submit(fleet.new.command, "migrate")
        try:
            until(lambda: driver.sql(WAITS_FOR_TICKETS))
            succeed(fleet.old.enqueue("keyed", "while the migration waits"))
        finally:
            Latch.open("migrating")
        assert "Applying teei_jobs.0003" in migration.result()
    succeed(under_way, *(fleet.old.enqueue("keyed", f"after {number}") for number in range(4)))
    assert len(until(lambda: notes("enqueued during"))) == 1
    assert not Attempt.objects.exclude(outcome="succeeded").exists()
    return fleet


@pytest.fixture
def fleet(request, migrated_fleet):
    migrated_fleet.arrange(request.cls.owner, request.cls.workers)
    return migrated_fleet


@pytest.fixture
def tag():
    """Starts this test's notes, and names its latch."""
    tag = uuid4().hex
    yield tag
    Latch.open(tag)


def let_the_owner_look(fleet):
    """Only the owner sends a delayed run, so by the end of this one it has seen all that was due before."""
    succeed(fleet.new.enqueue("effect", "look", run_after=0.1))


class Promises:
    """What holds whichever release owns the schedule, and whichever have workers."""

    owner: str
    workers: tuple[str, ...]

    def test_every_worker_runs_what_either_release_enqueues(self, fleet, tag):
        asked = {
            sender.enqueue("effect", f"{tag} {sender.name} {worker}", queue=worker): worker
            for sender in (fleet.old, fleet.new)
            for worker in self.workers
        }
        shared = [sender.enqueue("effect", f"{tag} {sender.name} {n}") for n in range(6) for sender in fleet]
        delayed = [sender.enqueue("effect", f"{tag} {sender.name} later", run_after=0.2) for sender in fleet]
        retried = [sender.enqueue("flaky", f"{tag} {sender.name} again") for sender in fleet]
        succeed(*asked, *shared, *delayed, *retried)

        assert [attempts(run) for run in asked] == [[(worker, "succeeded")] for worker in asked.values()]
        assert len(notes(tag)) == len(set(notes(tag))) == len([*asked, *shared, *delayed, *retried])

    def test_a_key_of_one_release_suppresses_the_other(self, fleet, tag):
        first = {sender: sender.enqueue("effect", f"{tag} {sender.name}", key=[tag, sender.name]) for sender in fleet}
        for owner, other in [(fleet.old, fleet.new), (fleet.new, fleet.old)]:
            assert other.enqueue("effect", f"{tag} twice", key=[tag, owner.name]) == first[owner]
        same_fact = [sender.enqueue("keyed", f"{tag} fact", queue=queue) for sender in fleet for queue in self.workers]
        succeed(*first.values(), *same_fact)

        assert sorted(notes(tag)) == [f"{tag} fact", f"{tag} new", f"{tag} old"]

    def test_a_lane_has_one_seat_between_them(self, fleet, tag):
        seated = fleet.old.enqueue("laned", f"{tag} first", tag, queue=self.workers[0])
        running(seated)
        behind = [
            sender.enqueue("laned", f"{tag} {sender.name} {queue}", queue=queue)
            for sender in fleet
            for queue in self.workers
        ]
        let_the_owner_look(fleet)
        assert notes(tag) == []
        Latch.open(tag)
        succeed(seated, *behind)

        assert peak(seated, *behind) == 1
        assert len(notes(tag)) == 1 + len(behind)

    def test_runs_of_a_periodic_task_take_turns(self, fleet):
        runs = [run for sender in fleet for run in fleet.backfill(sender, "in_turn", 3)]
        succeed(*runs)

        assert peak(*runs) == 1
        assert list(Run.objects.filter(pk__in=runs).order_by("started_at").values_list("pk", flat=True)) == runs
        assert len(notes("turn")) == len(set(notes("turn")))

    def test_a_slot_goes_where_its_router_says_and_a_plain_task_may_retry(self, fleet):
        before = len(notes("plain"))
        routed, plain = (
            [run for sender in fleet for run in fleet.backfill(sender, name, 1)] for name in ("routed", "plain")
        )
        succeed(*routed, *plain)

        assert [run.result for run in Run.objects.filter(pk__in=routed)] == ["side", "side"]
        assert [[outcome for _, outcome in attempts(run)] for run in plain] == [["failed", "succeeded"]] * 2
        assert len(notes("plain")) == before + 2

    def test_every_slot_so_far_has_run_once_and_nothing_is_left_behind(self, fleet):
        """Across the migration, and every takeover and death before this test."""
        ticks = Run.objects.filter(cursor__name="tick").order_by("slot")
        last = until(ticks.filter(slot__gt=Lease.objects.get().acquired_at).last)
        runs = list(ticks.filter(slot__lte=last.slot))
        succeed(*(run.pk for run in runs))

        assert {b.slot - a.slot for a, b in pairwise(runs)} == {TICK}
        assert notes("tick")[: len(runs)] == [f"tick {run.slot.isoformat()}" for run in runs]
        assert peak(*(run.pk for run in runs)) == 1
        until(lambda: not Ticket.objects.exclude(cursor__name="tick").exists(), what="every other run to end")
        for release in fleet:
            health = json.loads(release.command("health", "--json"))
            assert health["owner"]["name"] == Lease.objects.get().name
            assert next(verdict["last_success"] for verdict in health["jobs"] if verdict["name"] == "tick")
        for member in (*fleet.old.members, *fleet.new.members):
            assert [
                line for line in member.output.splitlines() if " ERROR/" in line and not EXPECTED.search(line)
            ] == []


class TestNewOwnerWithOldWorkers(Promises):
    owner, workers = "new", ("old",)

    def test_the_owner_wakes_the_runs_behind_one_that_release_1_ended(self, fleet):
        first, *behind = fleet.backfill(fleet.new, "stubborn", 3)
        until(lambda: attempts(first))

        with without("waking"):
            fleet.old.command("jobs", "cancel", first)
            for _ in range(3):
                let_the_owner_look(fleet)
            assert driver.state(behind[0]) == "ready"
            assert tickets(*behind, parked=True).count() == 2

        assert outcomes(first, *behind) == ["cancelled", "succeeded", "succeeded"]

    def test_a_busy_worker_that_cannot_say_what_it_holds_is_not_flooded(self, fleet, tag):
        node = fleet.workers["old"].node
        busy = [fleet.old.enqueue("effect", f"{tag} busy {n}", tag, queue="old") for n in range(2)]
        running(*busy)
        backlog = [fleet.new.enqueue("effect", f"{tag} {n}", queue="old") for n in range(30)]
        assert node.values_list("holds", "demand").get() == (None, None)

        def copies():
            return sum(max(sends - 1, 0) for sends in tickets(*backlog).values_list("sends", flat=True))

        # It reports no pace either, and a window of only what it prefetches would starve it.
        until(lambda: not tickets(*backlog, sends=0).exists(), what="the backlog to be sent")
        # What it has prefetched looks lost, and is copied once. The copies then make the queue long enough.
        until(copies)
        # A suspect is judged once it is old, and its worker has reported again. So give the owner both.
        tickets(*backlog).update(sent_at=F("sent_at") - timedelta(seconds=10))
        until(node.filter(last_seen__gt=driver.now() + A_LOOK).exists)
        judged_by = node.get().last_seen + A_LOOK
        until(lambda: driver.now() > judged_by)
        assert copies() <= 4 * node.get().concurrency

        Latch.open(tag)
        succeed(*busy, *backlog)
        assert len(notes(tag)) == len(set(notes(tag))) == 32

    def test_a_new_worker_carries_on_from_one_that_was_killed(self, fleet, tag):
        stuck = fleet.new.enqueue("dies_waiting", f"{tag} stuck")
        first, unrouted = fleet.backfill(fleet.new, "latched", 2)
        running(stuck, first)
        sweep = start_sweep(fleet.old, f"greeted {tag}")
        # The worker now sends the next in line itself, and does not store which queue the router chose.
        Latch.open("latched")
        wait_until_halfway(f"greeted {tag}")
        fetched = [sender.enqueue("effect", f"{tag} {sender.name}") for sender in fleet]
        until(lambda: not tickets(*fetched, unrouted, sent_at=None).exists() and not queued(fleet.old.redis_url))
        fleet.workers.pop("old").kill()
        fleet.arrange("new", ["new"])
        ticks = Run.objects.filter(cursor__name="tick").values_list("pk", flat=True)
        succeed(stuck, sweep, unrouted, *fetched, *ticks)

        assert attempts(stuck) == attempts(sweep) == [("old", "lost"), ("new", "succeeded")]
        assert_sweep_resumed(f"greeted {tag}")
        assert sorted(notes(tag)) == [f"{tag} new", f"{tag} old", f"{tag} stuck"]
        assert not Node.objects.filter(has_session=None, died_at__isnull=False).exists()  # Its lease alone decided.

    def test_a_jobs_pause_holds_only_what_release_1_does_not_send_itself(self, fleet, tag):
        job = ("--job", "tests.upgrade.tasks.keyed")
        assert "A worker of release 1" in fleet.new.command("jobs", "pause", *job, "--yes")
        try:
            held = fleet.new.enqueue("keyed", f"{tag} held")
            succeed(fleet.old.enqueue("keyed", f"{tag} sent by release 1"))
            let_the_owner_look(fleet)
            assert driver.states()[held] == ("blocked", "job paused")
        finally:
            fleet.new.command("jobs", "resume", *job)
        succeed(held)


class TestOldOwnerWithNewWorkers(Promises):
    owner, workers = "old", ("new",)

    def test_a_killed_new_worker_is_found_dead_by_the_next_and_the_old_owner_sends_its_run(self, fleet, tag):
        stuck = fleet.new.enqueue("dies_waiting", tag)
        running(stuck)
        doomed = fleet.workers.pop("new")
        until(Node.objects.filter(pk=tickets(stuck).get().node, has_session=True).exists)
        doomed.freeze()
        tickets(stuck).update(lease_until="2200-01-01T00:00Z", deadline=None)
        doomed.kill()
        fleet.arrange("old", ["new"])
        succeed(stuck)
        assert (attempts(stuck), notes(tag)) == ([("new", "lost"), ("new", "succeeded")], [tag])

    def test_a_jobs_pause_warns_of_the_old_owner_and_its_runs_are_cancelled_and_retried_together(self, fleet, tag):
        job = ("--job", "tests.upgrade.tasks.keyed")
        assert "of release 1 is running" in fleet.new.command("jobs", "pause", *job, "--yes")
        try:
            runs = [fleet.new.enqueue("keyed", f"{tag} {n}") for n in range(3)]
            until(lambda: not tickets(*runs, sent_at=None).exists(), what="the old owner to send them")
            fleet.new.command("jobs", "cancel", *job, "--expect", "3")
            assert "A pause held 3" in fleet.new.command("jobs", "retry", *job, "--state", "cancelled", "--expect", "3")
            let_the_owner_look(fleet)
            assert notes(tag) == []
        finally:
            fleet.new.command("jobs", "resume", *job)
        succeed(*runs)
        assert len(notes(tag)) == 3


class WithBoth(Promises):
    def test_either_owner_follows_a_schedule_from_code_and_only_a_new_one_applies_jitter(self, fleet):
        name = f"from code, {self.owner} owner"
        offset = Policy("", jitter=2).offset(name)
        assert offset > timedelta(seconds=0.5)
        runs = Run.objects.filter(cursor__name=name).order_by("slot")
        fleet.new.schedule(name, "jittered", 0.2)
        until(lambda: len(notes(name)) >= 3)
        fleet.new.schedule(name, "jittered", None)
        until(lambda: not runs.filter(outcome=None).exists() and runs.filter(cursor__periodic_task=None).exists())

        first = list(runs[:3])
        assert {b.slot - a.slot for a, b in pairwise(first)} == {timedelta(seconds=0.2)}
        assert len(notes(name)) == len(set(notes(name)))
        waits = {due - slot for due, slot in runs.filter(outcome="succeeded").values_list("created_at", "slot")}
        assert (min(waits) >= offset) == (self.owner == "new")

    def test_runs_that_may_share_a_message_are_done_once_by_either_release(self, fleet, tag):
        texts = sorted(f"{tag} {sender.name} {number}" for sender in fleet for number in range(10))
        runs = [sender.enqueue("drained", text) for sender in fleet for text in texts if f" {sender.name} " in text]
        succeed(*runs, for_old := fleet.new.enqueue("drained", f"{tag} z", queue="old"))
        assert (sorted(notes(tag)), attempts(for_old)) == ([*texts, f"{tag} z"], [("old", "succeeded")])

    def test_a_flow_is_done_once_and_by_new_workers(self, fleet, tag):
        flows = [sender.enqueue("flow", f"{tag} {sender.name}", 4) for sender in fleet]
        succeed(*flows)

        children = Run.objects.filter(parent__in=flows).values_list("pk", flat=True)
        assert [attempts(child) for child in children] == [[("new", "succeeded")]] * 8
        assert len(notes(tag)) == len(set(notes(tag))) == 12


class TestOldOwnerWithBoth(WithBoth):
    owner, workers = "old", ("new", "old")


class TestNewOwnerWithBoth(WithBoth):
    owner, workers = "new", ("old", "new")

    def refused_child(self, fleet, tag):
        flow = fleet.new.enqueue("flow", tag, 1, "old", queue="new")
        child = until(Run.objects.filter(parent=flow).first).pk
        until(lambda: not tickets(child, sends=0).exists())
        succeed(fleet.new.enqueue("effect", "behind it", queue="old"))
        assert attempts(child) == []
        return flow, child

    def test_the_database_refuses_release_1_a_child(self, fleet, tag):
        flow, child = self.refused_child(fleet, tag)
        with without("refusing release 1"):
            assert outcomes(flow, child) == ["failed", "succeeded"]  # Release 1 stores no result for a parent.
        assert attempts(child) == [("old", "succeeded")]

    def test_the_database_refuses_release_1_a_debounced_run(self, fleet, tag):
        run = fleet.new.enqueue("for_release_1", tag, debounce=tag)
        succeed(fleet.new.enqueue("effect", "behind it", queue="old"))
        assert attempts(run) == []
        with without("refusing release 1"):
            succeed(run)
        assert attempts(run) == [("old", "succeeded")]

    def test_the_owner_wakes_a_parent_whose_child_release_1_has_cancelled(self, fleet, tag):
        flow, child = self.refused_child(fleet, tag)
        fleet.old.command("jobs", "cancel", child)
        assert outcomes(flow, child) == ["failed", "cancelled"]
        fleet.new.command("jobs", "settle", flow)
