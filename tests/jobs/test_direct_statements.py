"""A run's own statements bypass Django's cursor, and must be as safe as if they did not."""

import pytest
from django.db import connection

from teei.jobs import job
from teei.jobs.models import Run
from tests.club.tasks import note
from tests.support import driver


@job
def echoes(run, text):
    run.degrade(text)
    return text


@job
def discards_all(run):
    with connection.cursor() as cursor:
        cursor.execute("DISCARD ALL")


@pytest.mark.parametrize("text", ["'); DROP TABLE club_note; --", "back\\slash %s %(n)s $1", "Zoë 🎉"])
def test_text_stays_text(worker, text):
    handle = echoes.enqueue(text)
    with driver.worker_process():
        assert worker.run_due() == ["degraded"]
    assert (handle.result, Run.objects.get().reason) == (text, text)


def test_a_job_that_discards_its_sessions_plans_still_stores_its_outcome(worker):
    for task in (note, discards_all, note):
        task.enqueue()
    with driver.worker_process():
        assert worker.run_due() == ["succeeded"] * 3


def test_a_reset_that_fails_costs_the_connection_and_not_the_outcome(worker, tune):
    tune("resetting a session", "SELECT 1 / 0;")
    for _ in range(2):
        note.enqueue()
    with driver.worker_process():
        assert worker.run_due() == ["succeeded"] * 2
