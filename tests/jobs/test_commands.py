import json
from datetime import timedelta
from io import StringIO

import pytest
from celery.schedules import crontab
from django.core.management import CommandError, call_command

from teei.jobs import operations
from teei.jobs.management.commands.jobs import ACTIONS
from teei.jobs.models import Action, Pause, Run, RunSummary, Ticket
from tests.club import tasks
from tests.club.models import Note
from tests.support import driver
from tests.support.engine import SimulatedBeat, at, entry, ledger

pytestmark = pytest.mark.django_db


def jobs(*arguments):
    out = StringIO()
    call_command("jobs", *map(str, arguments), stdout=out, stderr=out)
    return out.getvalue()


@pytest.fixture
def beat():
    return SimulatedBeat({"Hourly note": entry(crontab(0), "note", args=["hourly"])}).tick("2026-03-02 00:30")


def test_list_shows_periodic_tasks_and_other_jobs(worker, beat):
    beat.tick("2026-03-02 01:00")
    worker.run_due()
    listed = {task["name"]: task for task in json.loads(jobs("list", "--json"))}
    hourly = listed["Hourly note"]
    assert (hourly["status"], hourly["last_outcome"], hourly["next_due"]) == (
        "scheduled",
        "succeeded",
        "2026-03-02T02:00:00Z",
    )
    assert listed[tasks.keyed.name]["status"] == "on demand"
    assert tasks.note.name not in listed
    assert "2026-03-02 02:00:00" in jobs("list")


def test_list_shows_the_runs_of_one_and_keeps_their_text_inert(beat):
    beat.tick("2026-03-02 05:00")
    Run.objects.filter(outcome=None).update(reason="\x1b[2J\nboo")
    waiting, skipped = jobs("list", "hourly note").splitlines()[1:]
    assert "waiting" in waiting
    assert waiting.endswith(" [2J boo")
    assert "skipped (4 slots)" in skipped


@pytest.mark.parametrize("typed", ["Hourly note", " hourly NOTE "])
def test_run_uses_the_rows_arguments_and_proves_nothing(beat, typed):
    assert "succeeded" in jobs("run", typed, "--why", "a test")
    assert Note.objects.get().text.startswith("hourly")
    assert (Run.objects.get().origin, RunSummary.objects.count(), Action.objects.get().why) == ("manual", 0, "a test")


def test_run_takes_a_job_by_its_short_name_with_arguments():
    assert jobs("run", "keyed", "--args", '["a"]').endswith("true\n")


def test_run_fails_with_the_job():
    with pytest.raises(CommandError, match="failed"):
        jobs("run", "flaky", "--kwargs", '{"failures": 1}')
    assert (Run.objects.get().outcome, Ticket.objects.count()) == ("failed", 0)


def test_run_can_hand_over_to_a_worker(worker, beat):
    jobs("run", "hourly note", "--enqueue")
    assert (Note.objects.count(), worker.run_due(), Note.objects.count()) == (0, ["succeeded"], 1)


def test_run_does_not_overlap_a_run_under_way(beat):
    beat.tick("2026-03-02 01:00")
    driver.start(Run.objects.get().pk, tasks.note)
    with pytest.raises(CommandError, match="under way"):
        jobs("run", "hourly note")
    assert (Note.objects.count(), Ticket.objects.count()) == (0, 1)


def test_run_needs_force_where_it_is_not_armed(beat, settings):
    settings.JOBS_ARMED = []
    with pytest.raises(CommandError, match="--force"):
        jobs("run", "hourly note")
    assert "succeeded" in jobs("run", "hourly note", "--force")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["lsit"], "Did you mean 'list'"),
        (["run", "Hourly noet"], "Did you mean 'Hourly note'"),
        (["pause", "Hourly noet"], "Did you mean 'Hourly note'"),
        (["list", "Hourly noet"], "Did you mean 'Hourly note'"),
        (["pause", "--group", "defualt"], "Did you mean 'default'"),
        (["pause"], "either a periodic task, a job or a group"),
        (["pause", "hourly note", "--until", "2020-01-01"], "already passed"),
        (["pause", "hourly note", "--until", "01/02/2030"], "Write it like"),
        (["resume", "hourly note"], "is not paused"),
        (["run", "keyed"], "missing a required argument"),
        (["run", "keyed", "--args", "a"], "takes JSON"),
        (["retry", "7"], "not a run's id"),
        (["cancel", "0" * 32], "There is no run"),
        (["backfill", "hourly note", "--from", "2026-03-02", "--to", "2026-03-01"], "no earlier"),
        (["backfill", "hourly note", "--from", "2026-01-01", "--to", "2026-03-01"], "--force"),
        (["backfill", "hourly note", "--from", "2020-01-01", "--to", "2026-03-01", "--force"], "limit is 10,000"),
    ],
)
def test_a_mistake_is_explained_and_changes_nothing(beat, arguments, message):
    with pytest.raises(CommandError, match=message):
        jobs(*arguments)
    assert (Run.objects.count(), Pause.objects.count(), Action.objects.count()) == (0, 0, 0)


@pytest.mark.parametrize("action", ACTIONS)
def test_every_action_has_help(action, capsys):
    with pytest.raises(SystemExit):
        jobs(action, "--help")
    assert f"jobs {action}" in capsys.readouterr().out


def test_retry_reopens_a_failed_run_and_cancel_ends_a_waiting_one(worker):
    failed, waiting = tasks.flaky.enqueue(4), tasks.note.using(run_after=60).enqueue()
    worker.run_due()
    assert failed.outcome == "failed"
    jobs("retry", str(failed.id).upper(), "--who", "night shift")
    jobs("cancel", waiting.id)
    worker.run_due()
    assert (failed.outcome, waiting.outcome, Note.objects.get().attempt) == ("succeeded", "cancelled", 5)
    assert Action.objects.first().who == "night shift"
    with pytest.raises(CommandError, match="Only a run that ended badly"):
        jobs("retry", failed.id)


@pytest.mark.parametrize("beat_is_up", [True, False])
@pytest.mark.parametrize("scope", [["hourly note"], ["--group", " Default"]])
def test_a_pause_skips_its_slots_and_the_next_run_is_the_next_slot(beat, scope, beat_is_up):
    jobs("pause", *scope, "--why", "migration")
    assert "paused" in jobs("list")
    jobs("resume", *scope)
    Pause.objects.update(since=at("2026-03-02 00:55"), until=at("2026-03-02 01:55"))
    beat.run_through("2026-03-02 00:55" if beat_is_up else "2026-03-02 01:55", "2026-03-02 02:05", timedelta(minutes=5))
    assert ledger() == [(at("2026-03-02 01:00"), "paused", 1), (at("2026-03-02 02:00"), None, 1)]
    assert [(action.verb, action.why) for action in Action.objects.all()] == [("pause", "migration"), ("resume", "")]


def test_a_pause_holds_back_runs_that_were_already_queued_until_it_ends(worker):
    handle = tasks.note.enqueue()
    jobs("pause", "--group", "default", "--until", f"{driver.now() + timedelta(days=1):%Y-%m-%d %H:%M} utc")
    assert (worker.run_due(), handle.outcome) == ([], None)
    Pause.objects.update(until=driver.now())
    assert (worker.run_due(), handle.outcome) == (["succeeded"], "succeeded")


def test_backfill_runs_in_order_what_has_not_succeeded(worker, beat):
    beat.tick("2026-03-02 03:00")
    worker.run_due()
    beat.tick("2026-03-02 05:00")
    worker.run_due()
    Note.objects.all().delete()
    day = ("backfill", "hourly note", "--from", "2026-03-02T01:00", "--to", "2026-03-02 05:00")

    planned = json.loads(jobs(*day, "--dry-run", "--json"))
    assert (len(planned["slots"]), planned["left_out"], Ticket.objects.count()) == (3, 2, 0)
    assert "Queued 3" in jobs(*day)
    assert "Queued 0" in jobs(*day)
    worker.run_due()
    assert Note.texts() == [f"hourly 2026-03-02T0{hour}:00:00+00:00" for hour in (1, 2, 4)]
    assert RunSummary.objects.get().last_success_slot == at("2026-03-02 05:00")


def test_backfill_warns_that_a_plain_task_cannot_see_its_slot():
    beat = SimulatedBeat({"p": entry(crontab(0, 12), "plain")}).tick()
    day = at("2026-03-02")
    assert "cannot see its slot" in operations.backfill(beat.row("p"), day, day + timedelta(1), who="test").warning
    assert "Would queue 2 " in jobs("backfill", "p", "--from", "2026-03-03", "--to", "2026-03-04", "--dry-run")


def test_list_says_what_a_live_run_waits_for(beat):
    beat.tick("2026-03-02 01:00")
    Ticket.objects.update(sent_at=driver.now(), send_error="KeyError: 'tenant'")
    assert "is tried again until it can: KeyError: 'tenant'" in jobs("list", "Hourly note")


def test_retrying_a_run_that_is_due_does_not_send_it_to_the_back_of_the_backlog(worker):
    worker.register(prefetch=1)
    _, first, _ = (tasks.keyed.enqueue(number).id for number in range(3))
    jobs("retry", first)
    for _ in range(2):
        worker.run_next()
    assert driver.attempts(first) == [(1, "succeeded")]
