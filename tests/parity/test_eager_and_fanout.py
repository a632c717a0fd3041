"""Set-ups that work under stock beat: each works here too, or is named by `check --deploy`."""

import json
from datetime import timedelta

import pytest
from celery import shared_task
from django.core import checks
from kombu import Exchange, Queue
from kombu.common import Broadcast

from teei.jobs.delivery import context
from tests.club import tasks
from tests.club.models import Note
from tests.jobs.examples import fire, outcomes, row
from tests.support import driver
from tests.support.engine import entry
from tests.support.waiting import until

pytestmark = pytest.mark.versions

HOURLY = timedelta(hours=1)
UNWATCHED = {tasks.plain.name: {"watch": False}}


@shared_task
def writes_and_fails():
    Note.write("plain")
    raise ValueError


def strategy(task, app, consumer): ...


@shared_task(Strategy=f"{__name__}:strategy")
def batched(): ...


@shared_task(retry_on_worker_lost=True)
def wants_repeating(): ...


@shared_task(retry_on_worker_lost=True, acks_late=True)
def is_repeated(): ...


def named(**options):
    found = checks.run_checks(tags=["jobs"], include_deployment_checks=True, **options)
    return [each.id for each in found if each.id.startswith("teei.W04")]


@pytest.mark.parametrize("propagates", [False, True])
@pytest.mark.parametrize("task", [tasks.plain, writes_and_fails])
def test_in_eager_mode_a_task_that_is_due_once_runs_once(worker, settings, task, propagates):
    settings.CELERY_TASK_ALWAYS_EAGER, settings.CELERY_TASK_EAGER_PROPAGATES = True, propagates
    worker.register()
    fire(task, after_each=worker.send)
    driver.try_unsendable_again()
    worker.replace_lost_messages(after=100, backstop=True)
    assert (worker.drain(), Note.texts(), outcomes()) == ([], ["plain"], ["sent"])


def test_in_eager_mode_a_jobs_slot_runs_once_in_a_worker(worker, settings):
    settings.CELERY_TASK_ALWAYS_EAGER = True
    fire(tasks.note, after_each=worker.send)
    assert (worker.drain(), Note.objects.count(), outcomes()) == (["SUCCESS"], 1, ["succeeded"])


@pytest.mark.parametrize(("armed", "ids"), [(["*"], ["teei.W040"]), ([], [])])
def test_eager_mode_is_named_where_beat_would_fire(settings, armed, ids):
    settings.CELERY_TASK_ALWAYS_EAGER, settings.JOBS_ARMED = True, armed
    assert named() == ids


@pytest.fixture
def fanout(configure):
    def set_up(**more):
        queues = [
            Queue("celery"),
            Broadcast("all"),
            Queue("both", Exchange("both", "fanout")),
            Queue("one", Exchange("direct"), "one"),
        ]
        configure(task_queues=queues, **more)

    context._warn_of_fanout.cache_clear()
    return set_up


@pytest.mark.parametrize(
    ("options", "routes", "ids"),
    [
        ({"queue": "all"}, None, ["teei.W041"]),
        ({"exchange": "all"}, None, ["teei.W041"]),
        ({}, {tasks.plain.name: {"queue": "all"}}, ["teei.W041"]),
        ({}, [lambda *_, **__: {"exchange": "all"}], ["teei.W041"]),
        ({"queue": "one"}, None, []),
        ({}, [lambda *_, **__: 1 / 0], []),
    ],
)
def test_an_entry_that_fans_out_is_named_until_it_is_unwatched(settings, fanout, options, routes, ids):
    fanout(task_routes=routes)
    settings.CELERY_BEAT_SCHEDULE = {"p": entry(HOURLY, tasks.plain, options=options)}
    assert named() == ids
    settings.JOBS_TASKS = UNWATCHED
    assert named() == []


def test_a_row_that_fans_out_is_named_if_the_check_may_read_the_database(db, fanout):
    fanout()
    row(task=tasks.plain, queue="all")
    assert (named(), named(databases=["default"])) == ([], ["teei.W041"])


@pytest.mark.parametrize(("options", "runs"), [({}, 1), (UNWATCHED, 2)])
def test_two_workers_both_run_an_unwatched_broadcast_and_else_beat_says_why_not(
    worker, broker, settings, fanout, caplog, options, runs
):
    settings.JOBS_TASKS = options
    fanout()
    with broker.pubsub(ignore_subscribe_messages=True) as one, broker.pubsub(ignore_subscribe_messages=True) as other:
        for listener in (one, other):
            listener.psubscribe("*both*")
            listener.get_message(timeout=60)
        fire(tasks.plain, after_each=worker.send, options={"queue": "both"})
        for listener in (one, other):
            worker.deliver(json.loads(until(listener.get_message, 20)["data"]))
    assert (Note.objects.count(), "{'watch': False}" in caplog.text) == (runs, runs == 1)


@pytest.mark.parametrize(
    ("task", "ids"), [(batched, ["teei.W042"]), (wants_repeating, ["teei.W043"]), (is_repeated, []), (tasks.note, [])]
)
def test_a_scheduled_task_that_relies_on_what_a_claim_prevents_is_named(settings, task, ids):
    settings.CELERY_BEAT_SCHEDULE = {"p": entry(HOURLY, task)}
    assert named() == ids


def test_a_setting_of_the_wrong_shape_is_left_to_its_own_check(settings):
    settings.CELERY_BEAT_SCHEDULE, settings.JOBS_TASKS = {"p": entry(HOURLY, batched)}, ["no dict"]
    assert named() == []
