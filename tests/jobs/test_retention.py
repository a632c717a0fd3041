import json
from datetime import timedelta
from unittest import mock
from uuid import uuid4

import pytest
from django.core.exceptions import ImproperlyConfigured
from django.db import connection
from django.db.models import F
from django.utils import timezone

from teei.jobs import db, operations, retention
from teei.jobs.models import Action, Alias, Attempt, Cursor, Key, Marker, Node, Pause, PinnedTable, Run, runs
from teei.jobs.models.sweeps import BadRow, RowClaim, Step, Sweep
from teei.jobs.testing import enqueued, run_job
from tests.club import tasks
from tests.club.models import Member, Note
from tests.jobs.sweeps.helpers import by_pk, call, greet, members

pytestmark = pytest.mark.django_db


def ago(days):
    return timezone.now() - timedelta(days=days)


def made(days_ago):
    """Runs made in this block have the ids of that day."""
    return mock.patch.object(runs, "time", mock.Mock(time_ns=lambda: int(ago(days_ago).timestamp() * 1e9)))


def age(days):
    Run.objects.update(ended_at=F("ended_at") - timedelta(days=days))
    Key.objects.update(created_at=F("created_at") - timedelta(days=days))


def old_run(days=40, **fields):
    with made(days):
        then = dict.fromkeys(["slot", "created_at", "ended_at"], ago(days))
        return Run.objects.create(**{"job": "old", "origin": "enqueue", "outcome": "succeeded", **then, **fields})


def is_due():
    with db.atomic():
        retention.enqueue_if_due()
        due = bool(enqueued(retention.prune))
        connection.set_rollback(True)
    return due


def prune():
    return run_job(retention.prune).result


def test_a_run_goes_with_all_that_hangs_on_it_and_its_keys_and_marker_stay(worker):
    members(3)

    def body(run):
        run.claim(Member.objects, limit=1)
        run.sweep(Member.objects, lambda m: greet(m) if m.name != "2" else 1 / 0, key=by_pk, on_error="continue")

    with made(40):
        call(body)
        tasks.keyed.using(key="order").enqueue("fact")
        worker.drain()
    Step.objects.create(sweep=Sweep.objects.get(), fence=1, number=0, rows="[]", done=0, already_done=0)
    age(40)
    marker = Marker.objects.values().get()

    assert prune() == {"run": 2, "badrow": 1, "rowclaim": 1}
    assert [model.objects.count() for model in (Run, Attempt, Sweep, Step, BadRow, RowClaim)] == [1, 1, 0, 0, 0, 0]
    assert Marker.objects.values().get() == marker
    assert not tasks.keyed.using(key="order").enqueue("fact").created
    assert tasks.keyed("fact") is False


@pytest.mark.parametrize(
    ("fields", "kept"),
    [
        ({}, False),
        ({"outcome": "skipped"}, False),
        ({"outcome": "failed", "unsettled": True}, False),
        ({"outcome": "failed", "key": "k"}, False),
        ({"outcome": "failed", "key": "k", "unsettled": True}, True),
        ({"outcome": "uncertain", "unsettled": True}, True),
        ({"outcome": None}, True),
        ({"ended_at": ago(1)}, True),
        ({"days": 29}, True),
    ],
)
def test_which_runs_are_kept(fields, kept):
    run = old_run(**fields)
    assert is_due() != kept
    prune()
    assert Run.objects.filter(pk=run.pk).exists() == kept


@pytest.mark.parametrize(("days", "left"), [(None, 2), (36_500, 2), (" 50 ", 1), (timedelta(weeks=1), 0)])
def test_the_setting_decides(settings, days, left):
    settings.JOBS_HISTORY_DAYS = days
    old_run(40), old_run(60)
    prune()
    assert Run.objects.filter(job="old").count() == left


@pytest.mark.parametrize("days", [0, -1, False, True, "", "a month", float("nan"), 86_400 * 30, [30]])
def test_a_setting_that_could_be_misread_removes_nothing(settings, days):
    settings.JOBS_HISTORY_DAYS = days
    old_run()
    with pytest.raises(ImproperlyConfigured, match="JOBS_HISTORY_DAYS takes a number of days"):
        prune()
    assert Run.objects.filter(job="old").exists()


@pytest.mark.parametrize(("spent", "turns"), [(False, 1), (True, 3)])
def test_it_works_in_batches_and_lets_others_have_a_turn(monkeypatch, spent, turns):
    monkeypatch.setattr(retention, "BATCH", 2)
    monkeypatch.setattr(retention, "_should_yield", lambda run: spent)
    for _ in range(5):
        old_run()
    prune()
    assert (Run.objects.filter(job="old").count(), Attempt.objects.count()) == (0, turns)


def test_the_small_tables_lose_only_what_is_stale():
    for days in (40, 1):
        operations.log("pause", f"{days} days", "someone", "")
        Action.objects.filter(target=f"{days} days").update(at=ago(days))
        Pause.objects.create(group="g", since=ago(50), until=ago(days))
        Node.objects.create(pk=uuid4(), table=f"seen {days}", started_at=ago(50), last_seen=ago(days))
        Cursor.objects.create(name=f"deleted {days}", position=ago(days), since=ago(50))
        PinnedTable.objects.create(digest=f"seen {days}")
    PinnedTable.objects.bulk_create([PinnedTable(digest="applied", applied=True), PinnedTable(digest="arriving")])
    Pause.objects.create(group="still paused", since=ago(50))
    edited = Cursor.objects.create(name="has a row", periodic_task_id=1, position=ago(40), since=ago(50))
    Action.objects.create(at=ago(40), verb="edit", target="an override", cursor=edited)
    remembered = Cursor.objects.create(name="has history", position=ago(40), since=ago(50))
    doubtful = old_run(cursor=remembered, origin="manual", outcome="uncertain", unsettled=True)
    Action.objects.create(at=ago(40), target="a kept run", run=doubtful)

    assert is_due()
    assert prune() == dict.fromkeys(["action", "pause", "node", "pinnedtable", "cursor"], 1)
    assert {action.target for action in Action.objects.all()} == {"1 days", "a kept run", "an override"}
    assert {cursor.name for cursor in Cursor.objects.all()} == {"deleted 1", "has a row", "has history"}
    assert {table.digest for table in PinnedTable.objects.all()} == {"seen 1", "applied", "arriving"}
    assert not is_due()


def test_a_claim_that_binds_is_kept():
    members(1)
    call(lambda run: (run.claim(Member.objects, limit=1), retention.prune()))
    assert RowClaim.objects.count() == 1


def test_one_run_at_a_time_is_enqueued_and_keys_are_walked_once_a_day(settings, worker):
    settings.JOBS_KEY_DAYS = 90
    old_run()
    for _ in range(2):
        retention.enqueue_if_due()
        retention.enqueue_if_due()
        worker.drain()
    assert sorted(Run.objects.values_list("job", "outcome")) == [
        (retention.expire_keys.name, "succeeded"),
        (retention.prune.name, "succeeded"),
    ]


def test_looking_for_old_runs_reads_none_of_the_recent_ones():
    then = dict.fromkeys(["slot", "created_at", "ended_at"], ago(0))
    Run.objects.bulk_create(Run(job="new", origin="enqueue", outcome="succeeded", **then) for _ in range(2000))
    old_run()
    db.rows("ANALYZE teei_jobs_run")
    explain = f"EXPLAIN (ANALYZE, FORMAT JSON) {retention.PRUNE_RUNS}"
    plan = json.dumps(db.rows(explain, after=retention.FIRST, batch=1000, **retention._bounds(db.now())))
    assert "teei_jobs_run_pkey" in plan
    assert '"Rows Removed by Filter": 2000' not in plan


@pytest.mark.parametrize(
    ("days", "expires"),
    [
        (None, False),
        (120, False),
        (90, True),
        ({tasks.keyed.name: 90}, True),
        ({"another.job": 90}, False),
        ({"*": 90, tasks.keyed.name: None}, False),
    ],
)
def test_keys_expire_only_if_asked_and_then_an_effect_can_happen_again(settings, days, expires):
    settings.JOBS_KEY_DAYS = days
    Alias.objects.bulk_create(Alias(name=name, root="its.first.name") for name in ("its.first.name", tasks.keyed.name))
    tasks.keyed("fact")
    age(100)
    run_job(retention.expire_keys)
    assert tasks.keyed("fact") == expires


def test_expiry_goes_on_in_further_runs_and_spares_the_keys_of_runs_that_may_go_on(settings, monkeypatch):
    settings.JOBS_KEY_DAYS = 90
    monkeypatch.setattr(retention, "BATCH", 2)
    monkeypatch.setattr(retention, "_should_yield", lambda run: True)
    for fact in "abcde":
        tasks.keyed(fact)
    tasks.note.using(key="waiting").enqueue()
    with pytest.raises(ZeroDivisionError):
        call(lambda run: (run.once("half done", Note.write, ""), 1 / 0))
    age(100)
    run_job(retention.expire_keys, follow=True)
    assert sorted(key.run.outcome or "" for key in Key.objects.filter(created_at__lt=ago(90))) == ["", "failed"]


@pytest.mark.parametrize(
    "stem", ["x" * 200_000, "預約:التذكير:🎓:ключ", "nul\0", "\ud800"], ids=["long", "scripts", "nul", "surrogate"]
)
def test_a_key_may_be_of_any_length_and_in_any_script(stem):
    members(2)

    def body(run):
        run.sweep(Member.objects, greet, key=lambda member: stem + member.name)
        return run.once(f"{stem}1", Note.write, "again"), tasks.note.using(key=stem).enqueue().created

    assert [call(body), call(body)] == [(False, True), (False, False)]
    assert Note.texts() == ["1", "2"]
