"""Release 1 is stopped in the middle of its work. The database is migrated, and only new processes start."""

import json
from datetime import timedelta

from django.db.models.functions import Now

from teei.jobs.models import Attempt, Cursor, Run, Sweep, Ticket
from tests.support import driver
from tests.support.waiting import until
from tests.upgrade.evidence import (
    assert_sweep_resumed,
    attempts,
    notes,
    peak,
    queued,
    start_sweep,
    succeed,
    tickets,
    wait_until_halfway,
)
from tests.upgrade.releases import ready, task_name

SCHEDULE = {
    name: {"task": task_name(job), "schedule": timedelta(days=30), "args": args}
    for name, job, args in [("done", "tick", []), ("job", "effect", ["slot"]), ("plain", "plain", ["plain slot"])]
}


def slot_of(release, name):
    """Give a periodic task a slot now, and return its run once that has been sent."""
    release.make_due(name)
    run = until(Run.objects.filter(cursor__name=name).values_list("pk", flat=True).first)
    until(lambda: not tickets(run, sent_at=None, claimed_at=None).exists(), what=f"{name} to be sent")
    return run


def cursors():
    return list(
        Cursor.objects.filter(name__in=SCHEDULE).order_by("pk").values_list("pk", "name", "position", "next_due")
    )


def test_all_that_release_1_left_behind_ends_once(releases):
    old, new = releases
    old.settings["CELERY_BEAT_SCHEDULE"] = new.settings["CELERY_BEAT_SCHEDULE"] = SCHEDULE
    beat, worker = ready(old.beat(), old.worker(concurrency=1))

    # History, and keys.
    ended = old.enqueue("effect", "ended", key="ended")
    succeed(ended, old.enqueue("keyed", "fact"), slot_of(old, "done"))
    # Work under way.
    backing_off = old.enqueue("flaky", "backing off", 3600)
    until(lambda: attempts(backing_off))
    sweep = start_sweep(old, "greeted")
    wait_until_halfway("greeted")
    # Work that waits. The worker fetches the first few messages, which are lost with it.
    waiting = [old.enqueue("effect", f"waiting {number}") for number in range(10)]
    with_key = old.enqueue("effect", "with a key", key="waiting")
    laned = [old.enqueue("laned", f"laned {number}") for number in range(3)]
    delayed = old.enqueue("effect", "delayed", run_after=3600)
    slots = [slot_of(old, "job"), slot_of(old, "plain")]
    beat.stop()
    worker.kill()
    messages, places = queued(old.redis_url), cursors()
    assert {str(run) for run in [waiting[-1], with_key, laned[0], *slots]} <= set(messages.values())

    assert "Applying teei_jobs.0003" in new.command("migrate")

    expected = {sweep: "running", with_key: "sent", backing_off: "delayed", delayed: "delayed"}
    assert {run: driver.state(run) for run in expected} == expected
    assert new.enqueue("effect", "ended", key="ended") == ended
    assert new.enqueue("effect", "with a key", key="waiting") == with_key
    same_fact = new.enqueue("keyed", "fact")
    ready(new.beat(), new.worker())
    succeed(sweep, *waiting, with_key, *laned, *slots, same_fact)

    assert attempts(sweep) == [("old", "lost"), ("new", "succeeded")]
    assert_sweep_resumed("greeted")
    assert Sweep.objects.values_list("done", "finished").get() == (40, True)
    assert peak(*laned) == 1
    # Release 1's own messages did it, and not copies.
    assert set(Attempt.objects.filter(run_id__in=[with_key, *slots]).values_list("task_id", flat=True)) <= set(messages)

    # The two that had an hour to wait still have.
    assert driver.states() == dict.fromkeys([backing_off, delayed], ("delayed", None))
    tickets(backing_off, delayed).update(due_at=Now())
    succeed(backing_off, delayed)
    assert attempts(backing_off) == [("old", "failed"), ("new", "succeeded")]

    once = ["ended", "fact", "backing off", "with a key", "delayed", "slot", "plain slot"]
    once += [f"waiting {number}" for number in range(10)] + [f"laned {number}" for number in range(3)]
    assert sorted(text for text in notes("") if not text.startswith(("greeted", "tick"))) == sorted(once)
    assert len(notes("tick")) == 1
    assert not Ticket.objects.exists()
    assert cursors() == places

    health = json.loads(new.command("health", "--json"))
    verdicts = {verdict["name"]: verdict for verdict in health["jobs"]}
    for name in SCHEDULE:  # Of "done" it knows only from release 1.
        assert (verdicts[name]["severity"], bool(verdicts[name]["last_success"])) == ("ok", True)
    assert health["problems"] == []
