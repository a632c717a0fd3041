"""Where a message goes, what it carries, and which worker accepts it."""

import json

from celery import current_app
from celery.schedules import crontab

from teei.jobs.models import Alias, Run, RunSummary
from teei.jobs.policies import registry
from tests.club import tasks
from tests.club.models import Note
from tests.jobs.examples import enqueue_as_old_code, row, t, theirs
from tests.support.engine import SimulatedBeat, entry


def test_a_job_runs_only_in_its_deployment_and_is_armed_there(worker, settings):
    settings.JOBS_ARMED = ["default"]
    SimulatedBeat({"t": entry(crontab(0), theirs)}).tick("2026-03-02 09:59").tick("2026-03-02 10:00")
    worker.send()
    message = worker.fetch("academy")
    settings.JOBS_ARMED = ["*"]
    assert worker.deliver(message) == "IGNORED"
    settings.JOBS_DEPLOYMENT = "academy"
    assert worker.deliver(message) == "SUCCESS"
    assert Note.texts() == ["there"]


def test_a_row_routes_its_message_as_it_did(worker, broker):
    route = {"queue": "reports", "priority": 9, "headers": '{"tenant": "a"}'}
    row(task=tasks.plain, kwargs='{"text": "hello"}', **route)
    SimulatedBeat().tick(t("10:00"))
    worker.send()
    message = json.loads(broker.rpop("reports\x06\x169"))
    expected = {"tenant": "a", "periodic_task_name": "row", "celery_beat_task": True}
    assert expected.items() <= message["headers"].items()
    worker.deliver(message)
    assert Note.texts() == ["hello"]


def test_an_exchange_and_a_routing_key_are_kept(worker, broker):
    broker.sadd("_kombu.binding.media", "media.video\x06\x16\x06\x16videos")
    row(task=tasks.plain, exchange="media", routing_key="media.video")
    SimulatedBeat().tick(t("10:00"))
    worker.send()
    assert worker.fetch("videos")["properties"]["delivery_info"] == {"exchange": "media", "routing_key": "media.video"}


def test_a_message_queued_under_the_old_name_runs_and_its_history_follows(worker):
    run_id = enqueue_as_old_code("one")
    worker.send()
    message = worker.fetch()
    assert (message["headers"]["task"], worker.deliver(message)) == ("club.hello", "SUCCESS")
    assert Run.objects.get(job__in=Alias.family("club.greet")).pk == run_id
    assert RunSummary.objects.get().subject == RunSummary.of_job("club.greet")
    assert "club.hello" in current_app.tasks.keys() - registry.jobs().keys()
