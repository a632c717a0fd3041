import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext

from teei.jobs import Handle
from teei.jobs.models import RunProgress
from teei.jobs.testing import run_job
from tests.flows.helpers import let_pass, reason
from tests.support import driver
from tests.support.waiting import until


def test_progress_shows_from_inside_a_transaction_and_costs_the_job_no_query(worker, define):
    @define
    def script(run):
        def work():
            with CaptureQueriesContext(connection) as queries:
                for done in range(100_001):
                    run.progress(done, 100_000, "copying")
            return len(queries), until(lambda: RunProgress.objects.filter(done=100_000).first()).step

        return run.step("copy", work)

    handle = script.enqueue()
    assert handle.progress is None
    worker.run_due()
    assert (handle.result, handle.progress) == ([0, "copy"], (100_000, 100_000, "copying"))
    assert RunProgress.objects.get().step == ""


def test_the_last_report_stands_through_later_turns_and_a_failed_step_is_named(worker, define):
    @define
    def script(run):
        run.step("first", run.progress, 0.5, text="half\0")
        run.sleep("nap", 60)
        run.step("second", lambda: 1 / 0)

    handle = script.enqueue()
    worker.run_due()
    let_pass(60)
    worker.run_due()
    assert (handle.progress, RunProgress.objects.get().step) == ((0.5, None, "half\\0"), "second")


def test_an_attempt_that_has_lost_its_run_reports_nothing(worker, define):
    @define
    def script(run):
        if run.attempt == 1:
            driver.lose(run.id)
            run.progress(1)

    handle = script.enqueue()
    worker.run_due()
    assert (handle.outcome, handle.progress) == ("succeeded", None)


def test_progress_works_inside_a_tests_transaction(db, define):
    @define
    def script(run):
        for done in range(3):
            run.progress(done, 2)

    assert Handle(run_job(script).id).progress == (2, 2, "")


@pytest.mark.parametrize("done", ["3", -1, float("nan"), None, 10**400])
def test_what_is_not_an_amount_is_refused(worker, define, done):
    @define
    def script(run):
        run.progress(done)

    handle = script.enqueue()
    worker.run_due()
    assert "run.progress takes a number" in reason(handle)


def test_a_text_that_cannot_be_made_fails_the_job_and_not_its_ending(worker, define):
    @define
    def script(run):
        run.progress(1, text=type("Bad", (), {"__str__": None})())

    handle = script.enqueue()
    worker.run_due()
    assert handle.outcome == "failed"
