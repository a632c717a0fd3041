from datetime import UTC, datetime
from zoneinfo import ZoneInfo

import pytest
from celery import current_app
from django.core import mail

from teei.jobs.delivery.bell import bell
from teei.jobs.models import Attempt, Run
from teei.jobs.testing import enqueued, published, run_job
from tests.club.models import Note
from tests.club.tasks import plain
from tests.jobs.testing import examples

pytestmark = pytest.mark.usefixtures("two_members")


def test_the_job_sees_what_it_is_given_and_its_run_is_stored():
    slot, before = datetime(2030, 7, 1, 7, tzinfo=ZoneInfo("Europe/Berlin")), datetime(2030, 6, 1, tzinfo=UTC)
    run = run_job(examples.reporting, slot=slot, last_success=before, args=[1], kwargs={"slot": "mine"})
    assert (run.outcome, run.reason) == ("degraded", "Only a test.")
    assert run.result == ["2030-07-01T07:00:00+02:00", "2030-06-01T00:00:00+00:00", [1], {"slot": "mine"}]
    assert Attempt.objects.get().run_id == run.id


def test_keys_hold_from_one_call_to_the_next_in_a_project_that_is_not_armed(settings):
    settings.JOBS_ARMED = []
    assert [run_job(examples.with_a_sweep).outcome for _ in range(2)] == ["succeeded"] * 2
    assert Note.texts() == ["a", "b"]


def test_the_jobs_own_error_is_raised_after_one_attempt():
    with pytest.raises(RuntimeError, match="as asked"):
        run_job(examples.reporting, kwargs={"fail": True})
    assert (Run.objects.get().outcome, Attempt.objects.count()) == ("failed", 1)


@pytest.mark.django_db(transaction=True)
def test_what_it_enqueues_waits_and_no_broker_is_asked(no_broker):
    bell.close()
    run_job(examples.with_the_outbox)
    assert (len(enqueued("jobs.outbox.mail")), mail.outbox, no_broker) == (2, [], [])

    examples.reporting.enqueue()  # The same, outside the kit, does ask.
    assert no_broker
    no_broker.clear()
    bell.close()


def test_following_runs_every_generation_that_is_due():
    run_job(examples.enqueuing, args=[2], follow=True)
    assert [(run.key, run.args) for run in enqueued(examples.enqueuing) if run.key] == [("2", [1]), ("1", [0])]
    assert (Run.objects.filter(outcome="succeeded").count(), Run.objects.filter(outcome=None).count()) == (3, 3)


@pytest.mark.parametrize("a_job", [examples.fanning_out, examples.publishing_a_group], ids=lambda job: job.__name__)
def test_plain_tasks_are_listed_and_not_sent(a_job):
    run_job(a_job, follow=True)
    assert [(task.task, *task.args) for task in published()] == [(plain.name, "a"), (plain.name, "b")]
    assert Note.texts() == []


def test_eager_mode_is_set_aside_and_comes_back(settings):
    settings.CELERY_TASK_ALWAYS_EAGER = True
    run_job(examples.publishing_inside)
    assert (Note.texts(), len(published())) == (["a", "b"], 2)
    assert current_app.conf.task_always_eager


@pytest.mark.parametrize(
    ("mistake", "advice"),
    [
        (lambda: run_job(plain), "is not a job"),
        (lambda: run_job(examples.with_once, slot="2030-01-01"), "must be an aware datetime"),
        (lambda: run_job(examples.with_once, args=[1]), "arguments do not fit"),
        (lambda: enqueued("jobs.outbox.email"), "Did you mean 'jobs.outbox.mail'"),
    ],
)
def test_a_mistake_is_named(mistake, advice):
    with pytest.raises((TypeError, ValueError), match=advice):
        mistake()
