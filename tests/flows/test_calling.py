"""A flow that is called, or enqueued in eager mode, ends before the call returns."""

import pytest
from celery import current_app

from teei.jobs import ChildFailed, GiveUp, Handle, Snooze
from teei.jobs.errors import AttemptLost
from teei.jobs.models import FlowStep, Run, Ticket
from teei.jobs.testing import run_job
from tests.club.models import Note
from tests.flows.tasks import double, fails_until, pipeline

WHOLE = ["extract", "double 1", "double 2", "double 3", "notify [2, 4, 6]"]


def test_a_call_does_the_whole_flow_and_really_sleeps(worker):
    assert pipeline(nap=0.2) == 12
    assert Note.texts() == WHOLE
    assert FlowStep.objects.get(name="notify").ended_at > FlowStep.objects.get(name="nap").ended_at
    assert worker.run_due() == []


def test_a_call_inside_a_transaction_does_too(db):
    assert (pipeline(), Note.texts()) == (12, WHOLE)


def test_in_eager_mode_no_time_passes(db, monkeypatch):
    monkeypatch.setitem(current_app.conf.changes, "CELERY_TASK_ALWAYS_EAGER", True)
    assert (pipeline.delay(nap=86_400).result, Note.texts()) == (12, WHOLE)


def test_a_child_has_its_attempts_and_its_error_is_the_cause_of_its_parents(db, define):
    @define
    def part(run):
        return 1 / (run.attempt - 1)

    @define
    def script(run):
        assert run.wait([run.start(part)]) == [1]
        run.wait([run.start(fails_until, "x")])

    with pytest.raises(ChildFailed) as raised:
        script()
    assert isinstance(raised.value.__cause__, GiveUp)


def test_a_test_also_runs_children_that_nobody_waits_for(db, define):
    @define
    def script(run):
        run.start(double.using(run_after=600), 1)

    run_job(script)
    assert (Note.texts(), Ticket.objects.count()) == (["double 1"], 0)


def test_a_test_does_not_follow_a_snooze_for_ever(db, define):
    @define
    def script(run):
        raise Snooze(60)

    with pytest.raises(AttemptLost, match="has snoozed 100 times"):
        run_job(script)


def test_a_caller_is_told_of_a_stop(db, define):
    @define
    def part(run, parent):
        Handle(parent).stop()

    @define
    def script(run):
        run.wait([run.start(part, str(run.id)), run.start(double, 1)])

    with pytest.raises(AttemptLost, match=r"ended as cancelled\. Stopped by"):
        script()
    assert (Note.texts(), {run.outcome for run in Run.objects.all()}) == ([], {"cancelled"})
