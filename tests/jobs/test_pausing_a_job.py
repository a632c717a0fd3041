from datetime import timedelta

import pytest
from celery.schedules import crontab
from django.core.management import CommandError
from django.db import transaction

from teei.health import verdicts
from teei.jobs import operations
from teei.jobs.models import Alias, JobPause, Node, Run, Ticket
from teei.jobs.operations import bulk
from teei.jobs.reports import snapshot
from tests.club.tasks import keyed, note
from tests.jobs.operating import ended, endless, jobs, live_runs
from tests.messages.test_admission import ROWS_READ
from tests.support import driver
from tests.support.engine import SimulatedBeat, entry, ledger

pytestmark = pytest.mark.django_db
GUARDED = pytest.mark.parametrize("guarded", [True, False], ids=["guarded", "control"])


@GUARDED
def test_a_job_that_enqueues_itself_is_stopped_by_a_pause_and_a_cancel(worker, remove_guard, guarded):
    guarded or remove_guard("pausing a job")
    endless.enqueue()
    worker.run_next()
    assert "holds back 1 run now" in jobs("pause", "endless", "--yes")
    assert (worker.run_next() == []) is guarded
    assert Run.objects.count() == (2 if guarded else 3)
    jobs("cancel", "endless", "--expect", 1)
    jobs("resume", "endless")
    assert (worker.run_due(), live_runs()) == ([], 0)


def test_cancel_alone_says_that_more_have_come(worker, monkeypatch):
    endless.enqueue()
    confirm = bulk.confirm
    monkeypatch.setattr(bulk, "confirm", lambda *args, **kwargs: (worker.run_next(), confirm(*args, **kwargs)))
    said = jobs("cancel", "endless", "--yes")
    assert "Left 1 run alone" in said
    assert "matching now: 1 run. To stop a job that enqueues itself, pause it first." in said


def test_it_holds_only_that_job_lets_a_manual_run_pass_and_ends_by_itself(worker):
    with pytest.raises(CommandError, match="Pass --yes"):
        jobs("pause", "note")
    operations.pause_job(note.name, until=driver.now() + timedelta(hours=1), who="ann")
    held = note.enqueue()
    keyed.enqueue("other")
    jobs("run", "note", "--enqueue")
    assert worker.run_due() == ["succeeded"] * 2
    assert driver.states() == {held.id: ("blocked", "job paused")}
    JobPause.objects.update(until=driver.now())
    assert worker.run_due() == ["succeeded"]


@pytest.mark.parametrize(
    ("origin", "skipped", "held"), [("", True, True), ("enqueue", False, True), ("schedule", True, False)]
)
def test_slots_are_skipped_and_health_shows_the_pause(worker, origin, skipped, held):
    beat = SimulatedBeat({"hourly": entry(crontab(0), "note")}).tick()
    jobs("pause", "--job", "note", "--origin", origin, "--yes", "--who", "ann", "--why", "Runaway")
    run = note.enqueue()
    beat.tick(driver.now() + timedelta(hours=1))
    assert (ledger("hourly")[-1][1] == "paused", driver.state(run.id) == "blocked") == (skipped, held)
    assert Run.objects.filter(reason__contains="Runaway").exists() is skipped
    report = verdicts.assess(snapshot.take())
    for key, paused in (
        (f"cursor:{Run.objects.get(origin='schedule').cursor_id}", skipped),
        (f"job:{note.name}", held),
    ):
        assert (report.verdict(key).state == "paused") is ("by ann: Runaway" in report.verdict(key).reason) is paused


def test_the_longer_pause_stays_and_a_resume_says_what_still_holds():
    SimulatedBeat({"hourly": entry(crontab(0), "note")}).tick()
    jobs("pause", "note", "--yes", "--who", "ann")
    assert "that pause stays" in jobs("pause", "note", "--origin", "enqueue", "--until", "2999-01-01", "--yes")
    assert JobPause.objects.values_list("who", "until").get() == ("ann", None)
    with pytest.raises(CommandError, match="paused with its job"):
        jobs("resume", "hourly")
    jobs("pause", "--group", "default")
    assert "still held. Its group" in jobs("resume", "note")
    with pytest.raises(CommandError, match="no such pause"):
        jobs("resume", "note")


def test_pausing_a_periodic_task_named_as_its_job_says_that_enqueued_runs_go_on():
    SimulatedBeat({note.name: entry(crontab(0), "note")}).tick()
    driver.store(note, 1)
    assert "To hold them too, pass --job." in jobs("pause", note.name)


@GUARDED
def test_a_retry_into_a_pause_says_that_it_waits(remove_guard, guarded):
    guarded or remove_guard("pausing a job")
    ended(note, 3)
    jobs("pause", "note", "--yes")
    assert ("It waits for the pause of its job" in jobs("retry", Run.objects.first().pk)) is guarded
    assert ("A pause held 2 runs back" in jobs("retry", "note", "--yes")) is guarded


def test_it_warns_while_a_worker_of_release_1_is_alive(worker):
    worker.register()
    assert "release 1" not in jobs("pause", "keyed", "--yes")
    Node.objects.update(versions=None)
    assert "A worker of release 1" in jobs("pause", "note", "--yes")


@pytest.mark.parametrize("process", ["worker", "beat"])
def test_a_pause_follows_a_rename_as_the_new_code_starts(cluster, process):
    driver.store(note, 1)
    JobPause.objects.create(job="club.jot", since=driver.now(), who="ann", why="Runaway")
    (run,) = Ticket.objects.values_list("pk", flat=True)
    assert driver.state(run) == "ready"
    getattr(cluster, process)(JOBS_TASKS={note.name: {"previous_names": ["club.jot"]}})
    assert driver.states()[run] == ("blocked", "job paused")
    assert "club.jot" in Alias.family(note.name)


def test_a_short_pause_of_the_new_name_leaves_the_longer_one_of_the_old(settings):
    JobPause.objects.create(job="club.jot", since=driver.now(), who="ann")
    settings.JOBS_TASKS = {note.name: {"previous_names": ["club.jot"]}}
    for _ in range(2):
        assert "that pause stays" in jobs("pause", "note", "--until", "2999-01-01", "--yes")
    assert sorted(JobPause.objects.values_list("job", "until")) == [("club.jot", None), (note.name, None)]
    jobs("resume", "note")
    with pytest.raises(CommandError, match="is not paused"):
        jobs("resume", "note")


@GUARDED
def test_admission_neither_reads_nor_parks_a_paused_backlog(worker, remove_guard, guarded):
    guarded or remove_guard("passing over a paused job")
    driver.sql("VACUUM teei_jobs_ticket")  # The index entries of an earlier test's tickets would count as read.
    driver.store(note, 1)
    driver.multiply(note, 2000)
    driver.store(keyed, 1)
    operations.pause_job(note.name, who="ann")
    with transaction.atomic():
        before = driver.sql(ROWS_READ)[0]["rows"]
        assert [message.job for message in driver.admit()] == [keyed.name]
        read = driver.sql(ROWS_READ)[0]["rows"] - before
    assert (read < 100 and not Ticket.objects.filter(parked=True).exists()) is guarded
