"""Whatever a job raises, returns or is given, its run gets an outcome, and no call is made that should not be."""

import math
from datetime import UTC, datetime, timedelta
from functools import partial

import pytest
from celery import shared_task

from teei.jobs import RetryLater, job
from teei.jobs.models import Attempt, Key, Run, Ticket
from tests.club.models import Member, Note
from tests.club.tasks import note
from tests.jobs.examples import fire
from tests.jobs.sweeps.helpers import call, each_once, greet, members, scripted, work
from tests.support import driver


class Unprintable(Exception):
    def __str__(self):
        raise RuntimeError("no words for it")


@job(attempts=1)
def unprintable_job(run):
    raise Unprintable


@shared_task
def unprintable_task():
    raise Unprintable


@job(backoff=0)
def waits(run, after):
    raise RetryLater("busy", after=math.inf if after == "inf" else after)


async def write_later():
    Note.write("written")


@pytest.mark.parametrize(("at_most_once", "calls"), [(True, 1), (False, 4)])
@pytest.mark.parametrize("pressure", [("budget left", 0), ("is stopping", lambda: True)], ids=["budget", "deploy"])
def test_an_at_most_once_job_finishes_its_sweep_and_does_not_repeat_its_call(
    worker, settings, tune, pressure, at_most_once, calls
):
    settings.JOBS_TASKS = {scripted.name: {"at_most_once": at_most_once}}
    members(4)
    tune(*pressure)
    made = []

    def body(run):
        made.append(run.id)
        run.sweep(Member.objects.all(), greet)

    assert work(worker, body).outcome == "succeeded"
    assert each_once(4)
    assert len(made) == Attempt.objects.count() == calls


@pytest.mark.django_db
@pytest.mark.parametrize("effect", [write_later, partial(write_later), lambda: write_later()])
def test_once_refuses_an_async_function_and_leaves_its_key_free(effect):
    with pytest.raises(TypeError, match="async"):
        call(lambda run: run.once("k", effect))
    assert not Key.objects.exists()
    assert call(lambda run: run.once("k", Note.write, "written")) is True


@pytest.mark.django_db
@pytest.mark.filterwarnings("ignore:coroutine .* was never awaited")
def test_without_that_refusal_the_key_is_taken_and_nothing_is_done(remove_guard):
    remove_guard("refusing async functions")
    assert call(lambda run: run.once("k", write_later)) is True
    assert (Key.objects.count(), Note.objects.count()) == (1, 0)


@pytest.mark.parametrize("task", [unprintable_job, unprintable_task])
def test_an_error_that_cannot_be_printed_fails_its_run(worker, task):
    fire(task)
    assert worker.run_due() == ["failed"]
    assert Run.objects.values_list("outcome", "reason").get() == ("failed", "Unprintable: (its __str__ raises)")
    assert "raise Unprintable" in Attempt.objects.get().traceback


def test_without_care_for_such_an_error_its_reason_is_lost(worker, remove_guard):
    remove_guard("describing any error")
    fire(unprintable_task)
    with pytest.raises(RuntimeError, match="no words"):
        worker.run_due()
    assert driver.attempts(Run.objects.get().pk) == [(1, "lost")]


def test_a_wait_that_is_given_as_text_is_kept(worker):
    waits.enqueue("120")
    assert worker.run_due() == ["failed"]
    assert timedelta(seconds=110) < Ticket.objects.get().due_at - driver.now() <= timedelta(seconds=120)


@pytest.mark.parametrize("after", ["inf", "nan", "soon", 1_790_000_000_000, [120]])
def test_a_wait_that_makes_no_sense_is_refused_and_the_outcome_is_stored(worker, after):
    handle = waits.enqueue(after)
    assert (worker.run_due(), handle.outcome) == (["failed"] * 3, "failed")
    assert "must be a timedelta or a number of seconds" in Run.objects.get().reason


@pytest.mark.django_db
@pytest.mark.parametrize("when", [datetime(9999, 12, 31, tzinfo=UTC), timedelta.max, math.inf, math.nan, 1.79e12])
def test_a_start_too_far_off_is_refused_at_the_call(when):
    for option in ("eta", "countdown"):
        with pytest.raises(TypeError, match="within 300 years"):
            note.apply_async(**{option: when})
    with pytest.raises(TypeError, match="within 300 years"):
        note.using(run_after=when).enqueue()
    assert not Run.objects.exists()


@pytest.mark.django_db
def test_an_argument_that_celerys_json_could_not_read_back_is_refused_at_the_call():
    with pytest.raises(TypeError, match="Rename a key"):
        note.enqueue([{"__type__": "Invoice", "__value__": 3}])
    assert not Run.objects.exists()


def test_an_argument_that_only_resembles_celerys_own_is_passed_on(worker):
    note.enqueue({"__type__": "Invoice"})
    assert worker.run_due() == ["succeeded"]
    assert Note.texts()[0].startswith("{'__type__': 'Invoice'}")
