"""`retry`, `cancel` and `settle`, given a job and filters."""

import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import timedelta
from io import StringIO

import pytest
from django.core.management import CommandError, call_command
from django.db import connection, connections
from django.test.utils import CaptureQueriesContext

from teei.jobs import job, operations
from teei.jobs.models import Action, Attempt, Bulk, BulkPart, Run, RunSummary, Ticket
from teei.jobs.operations import bulk
from teei.jobs.reports import search
from tests.club.models import Note
from tests.club.tasks import keyed, note
from tests.jobs.operating import end, ended, jobs, live_runs
from tests.support import driver

pytestmark = pytest.mark.django_db


@job
def cancels_itself(run):
    operations.cancel(run.id, who="ann", why="Wrong day")
    run.once("effect", Note.write, "too late")


class Terminal(StringIO):
    def isatty(self):
        return True


@pytest.fixture(autouse=True)
def small_parts(monkeypatch):
    monkeypatch.setattr(bulk, "PART", 4)


def confirmed(verb, **asked):
    counted = bulk.count(verb, search.matching(asked), asked, "")
    bulk.confirm(counted.pk, who="ann")
    return counted.pk


def test_a_jobs_failed_runs_are_retried_in_one_step_oldest_first_and_logged(worker):
    ended(keyed, 2)
    ended(note, 10)
    said = jobs("retry", "NOTE", "--yes", "--who", "ann", "--why", "Mended")
    assert "To retry: 10 runs" in said
    assert "Queued 10 runs again." in said
    line = list(Ticket.objects.order_by("due_at").values_list("pk", flat=True))
    assert line == sorted(line)
    assert worker.run_due() == ["succeeded"] * 10
    assert set(Run.objects.values_list("job", "outcome")) == {(note.name, "succeeded"), (keyed.name, "failed")}
    assert Action.objects.filter(run__in=line, verb="retry", who="ann", why="Mended").count() == 10
    assert Action.objects.values_list("verb", "target").get(run=None) == ("retry 10 runs", note.name)


@pytest.mark.parametrize(
    ("filters", "count"),
    [
        (["note"], 5),
        (["--job", "note", "--error", " timed OUT"], 2),
        (["--error", "refused"], 4),
        (["--error", "%"], 0),
        (["note", "--state", "Uncertain"], 1),
        (["note", "--state", "cancelled"], 6),
        (["note", "--state", "settled"], 7),
        (["note", "--state", "failed", "--origin", "enqueue", "--since", "2020-01-01"], 5),
        (["note", "--origin", "manual"], 0),
        (["note", "--until", "2020-01-01"], 0),
    ],
)
def test_filters_choose_the_runs_and_what_was_dealt_with_must_be_asked_for(filters, count):
    ended(note, 7)
    jobs("settle", "note", "--yes")
    ended(keyed, 1)
    for each in [(3,), (2, "failed", "Timed out"), (1, "uncertain", ""), (6, "cancelled", ""), (1, "succeeded", "")]:
        ended(note, *each)
    jobs("retry", *filters, "--expect", count)
    assert live_runs() == count


def test_nothing_is_done_until_the_count_is_confirmed(monkeypatch):
    ended(note, 5)
    assert "To retry: 5 runs" in jobs("retry", "note", "--dry-run")
    with pytest.raises(CommandError, match="Pass --yes, or --expect 5"):
        jobs("retry", "note")
    with pytest.raises(CommandError, match="The count is 5, not 4"):
        jobs("retry", "note", "--expect", 4)
    monkeypatch.setattr(sys, "stdin", Terminal("\nyes\n"))
    assert "Nothing was done." in jobs("retry", "note")
    assert (live_runs(), Bulk.objects.count(), BulkPart.objects.count()) == (0, 0, 0)
    terminal = Terminal()
    call_command("jobs", "retry", "note", stdout=StringIO(), stderr=terminal)
    assert live_runs() == 5
    assert "5/5" in terminal.getvalue()


@pytest.mark.parametrize("guarded", [True, False], ids=["guarded", "control"])
def test_runs_that_come_or_change_after_the_count_are_left_alone(remove_guard, guarded):
    guarded or remove_guard("leaving changed runs alone")
    ended(note, 6)
    settled, cancelled, failed_again, *untouched = Run.objects.order_by("pk").values_list("pk", flat=True)
    counted = confirmed("retry", job=note.name)
    operations.settle(settled, who="bob")
    operations.retry(cancelled, who="bob")
    operations.cancel(cancelled, who="bob")
    operations.retry(failed_again, who="bob")
    ended(note, 2)
    done = bulk.advance(counted)
    assert (set(Ticket.objects.values_list("pk", flat=True)) == set(untouched)) is guarded
    assert (done.done, done.left_alone) == ((3, 3) if guarded else (6, 0))


def test_cancel_ends_waiting_and_running_runs_but_a_state_still_holds_at_the_end(worker):
    driver.store(note, 6)
    first, second, *_ = Ticket.objects.values_list("pk", flat=True)
    driver.start(first, note)
    counted = confirmed("cancel", job=note.name, state="waiting")
    driver.start(second, note)
    assert bulk.advance(counted).done == 4
    assert set(Ticket.objects.values_list("pk", flat=True)) == {first, second}
    assert "Cancelled 2 runs." in jobs("cancel", "note", "--yes", "--who", "bob")
    assert list(Attempt.objects.values_list("outcome", "reason")) == [("cancelled", "Cancelled by bob.")] * 2
    assert Run.objects.filter(outcome="cancelled").count() == Action.objects.filter(verb="cancel").count() == 6


def test_retry_ends_the_backoff_of_runs_found_by_an_attempts_error(worker):
    runs = [note.enqueue().id for _ in range(2)]
    for run_id, error in zip(runs, ["Disk full", "Other"], strict=True):
        driver.start(run_id, note)
        driver.lose(run_id, error)
    Ticket.objects.update(due_at=driver.now() + timedelta(hours=1))
    jobs("retry", "--state", "retrying", "--error", "disk", "--expect", 1)
    assert [driver.state(run_id) for run_id in runs] == ["ready", "delayed"]


def test_settling_brings_the_summary_up_to_date_and_spares_uncertain_runs():
    ended(note, 2, "uncertain")
    ended(note, 9)
    jobs("settle", "note", "--expect", 9)
    assert RunSummary.objects.get().failures == Run.objects.filter(unsettled=True).count() == 2
    jobs("settle", "note", "--state", "uncertain", "--succeeded", "--expect", 2)
    assert (RunSummary.objects.get().failures, Run.objects.filter(outcome="succeeded").count()) == (0, 2)


def test_cancelling_retries_takes_them_out_of_the_summary():
    ended(note, 2, "failed", "Another")
    ended(note, 9)
    jobs("retry", "--error", "refused", "--expect", 9)
    jobs("cancel", "note", "--expect", 9)
    assert RunSummary.objects.values_list("failures", "error").get() == (2, "Another")


@pytest.mark.parametrize("verb", bulk.VERBS)
def test_a_transaction_takes_one_part_in_the_same_statements_whatever_its_size(monkeypatch, verb):
    driver.store(note, 60)
    verb == "cancel" or end(note)

    def statements(size):
        monkeypatch.setattr(bulk, "PART", size)
        counted = confirmed(verb, job=note.name)
        with CaptureQueriesContext(connection) as captured:
            assert bulk.advance(counted, seconds=0).done == size
        return len(captured)

    assert statements(2) == statements(40)


def test_two_who_go_on_at_once_act_on_each_run_once(transactional_db):
    ended(note, 30)
    counted = confirmed("retry", job=note.name)

    def go_on(_):
        with closing(connections["default"]):
            return bulk.advance(counted).done

    with ThreadPoolExecutor(2) as threads:
        assert list(threads.map(go_on, range(2))) == [30, 30]
    assert live_runs() == Action.objects.filter(verb="retry").count() == 30


def test_an_interrupt_keeps_whole_parts_and_the_same_command_does_the_rest(monkeypatch):
    ended(note, 10)
    log_each = bulk.log_each

    def interrupt_the_second(*args, **kwargs):
        if live_runs() > 4:
            raise KeyboardInterrupt
        log_each(*args, **kwargs)

    with monkeypatch.context() as patch, pytest.raises(CommandError, match=r"Queued 4 runs again.*not reach 6"):
        patch.setattr(bulk, "log_each", interrupt_the_second)
        jobs("retry", "note", "--yes")
    jobs("retry", "note", "--expect", 6)
    assert live_runs() == 10


def test_running_a_job_here_says_so_when_it_was_cancelled(worker):
    with pytest.raises(CommandError, match=r"was cancelled\. Cancelled by ann\. Wrong day"):
        jobs("run", "cancels_itself")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["retry"], "Give a run's id"),
        (["cancel", "--job", " ", "--yes"], "--job is empty"),
        (["cancel", "", "--origin", "enqueue", "--yes"], "name is empty"),
        (["retry", "a\0b"], "is not a run's id"),
        (["retry", "--job", "\udcff"], "is not a job"),
        (["retry", "note", "--job", "note"], "not both"),
        (["retry", "0" * 32, "--dry-run"], "goes with a job's name"),
        (["retry", "note", "--state", "succeeded"], "cannot retry"),
        (["cancel", "note", "--state", "\0"], "cannot cancel"),
        (["cancel", "note", "--origin", "cron"], "no origin"),
        (["settle", "note", "--succeeded"], "--state uncertain"),
        (["retry", "note", "--since", "0001-01-01T00:00+14:00"], "too far away"),
        (["retry", "note", "--until", "9999-12-31"], "too far away"),
        (["retry", "note", "--until", "9999-12-31T24:00"], "not a time"),
        (["cancel", "note", "--since", "1430", "--yes"], "not a time"),
        (["retry", "note", "--until", "2026-03"], "not a time"),
        (["retry", "note", "--until", "2026-03-29+02:00"], "not a time"),
        (["retry", "note", "--until", "2026-03-29 14.30"], "not a time"),
        (["retry", "note", "--expect", "9" * 40], "The count is 0"),
        (["pause", "note", "--until", "9999-12-31T23:59-12:00"], "too far away"),
        (["pause", "note", "--origin", "manual", "--yes"], "always passes"),
        (["pause", "--group", "a\0"], "No job is in a group"),
        (["resume", "--group", "a\0"], "not paused"),
        (["resume", "note", "--origin", "\0"], "always passes"),
        (["run", "note", "--args", "[" * 100_000], "takes JSON"),
        (["list", "\0"], "Nothing is called"),
    ],
)
def test_input_that_makes_no_sense_gets_a_message(arguments, message):
    with pytest.raises(CommandError, match=message):
        jobs(*arguments)


@pytest.mark.parametrize(
    ("typed", "read"),
    [
        ("2026-03-29", "2026-03-29 23:59:59"),
        (" 2026-03-29  9:30 utc", "2026-03-29 09:30:00"),
        ("2026-03-29 14:30 +02:00", "2026-03-29 12:30:00"),
        ("2026-03-29T23:00:00.5+23:00", "2026-03-29 00:00:00"),
    ],
)
def test_a_time_is_read_as_it_was_meant(typed, read):
    assert f"up to {read} UTC" in jobs("retry", "--until", typed)


def test_odd_text_and_huge_numbers_are_taken():
    ended(note, 1, "failed", "a\\0b")
    assert "failed" in jobs("list", "note", "--limit", "9" * 40)
    assert "Queued 1 run" in jobs("retry", "--error", "a\0b", "--who", "\udcff", "--why", "\0" * 5000, "--yes")
    assert "Cancelled 1 run" in jobs("cancel", "--since", "0002-01-01", "--until", "9998-12-31", "--why", "\0", "--yes")
