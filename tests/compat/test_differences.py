"""Each of these is spelt, or works, otherwise in some supported version."""

import logging

import pytest
from celery import Celery

from teei.jobs.api import decorator
from teei.jobs.compat import publishing, tasks, tracing
from teei.jobs.compat.versions import Optimisation
from teei.jobs.models import Attempt, Run, Ticket
from tests.club import tasks as club
from tests.club.models import Note
from tests.compat.tasks import second_time_lucky
from tests.support.engine import SimulatedBeat, entry
from tests.support.waiting import until

pytestmark = pytest.mark.versions

#: What a tracing library leaves in a message.
TRACED = {"headers": {"traceparent": "00"}}


def test_slots_of_a_job_and_of_a_plain_task_that_retries_are_run_by_real_processes(cluster):
    cluster.settings["CELERY_BEAT_SCHEDULE"] = {
        "job": entry(3600, club.flaky, args=[1], options={"headers": TRACED}),
        "plain": entry(3600, second_time_lucky, options={"headers": TRACED}),
    }
    cluster.beat(wait=False)
    cluster.worker(concurrency=1)
    for name in ("job", "plain"):
        cluster.make_due(name)
    until(lambda: Run.objects.filter(cursor__name__in=["job", "plain"], outcome="succeeded").count() == 2)
    for name in ("job", "plain"):
        attempts = Attempt.objects.filter(run__cursor__name=name).order_by("pk")
        assert [attempt.outcome for attempt in attempts] == ["failed", "succeeded"]
    assert sorted(Note.texts()) == ["done", "lucky"]


@pytest.mark.parametrize(("guarded", "recorded"), [(True, ["failed", "succeeded"]), (False, ["failed"])])
def test_a_header_called_headers_does_not_part_a_retry_from_its_run(worker, monkeypatch, guarded, recorded):
    if not guarded:
        monkeypatch.setattr(tracing, "reveal_headers", lambda *_: None)
    schedule = {"plain": entry(3600, second_time_lucky, options={"headers": TRACED})}
    SimulatedBeat(schedule).tick("2026-03-02 14:00").tick("2026-03-02 15:00")
    assert (worker.run_next() + worker.run_next(), Note.texts()) == (recorded, ["lucky"])


@pytest.mark.parametrize(("sent", "own", "limit"), [(7, 30, 7), (None, 30, 30), (None, None, None)])
def test_a_time_limit_is_the_messages_or_else_the_tasks(monkeypatch, sent, own, limit):
    monkeypatch.setattr(club.plain, "time_limit", own)
    assert tracing.time_limit(club.plain, {"timelimit": [sent, 1]}) == limit


@pytest.mark.parametrize(("options", "acknowledges"), [(decorator.REQUIRED, True), ({}, False)])
def test_a_failed_job_is_acknowledged_whatever_the_app_says(options, acknowledges):
    app = Celery(set_as_current=False, fixups=[])
    app.conf.task_acks_on_failure_or_timeout = False
    task = app.task(name="any", shared=False, lazy=False, **options)(club.plain.run)
    assert {getattr(task, name, acknowledges) for name in tasks.ALWAYS_ACKNOWLEDGE} == {acknowledges}


def test_without_batches_every_message_is_sent_and_the_log_says_so_once(worker, broker, pretend, monkeypatch, caplog):
    pretend("kombu", "5.6.2")
    monkeypatch.setattr(publishing, "BATCHES", Optimisation("batches", publishing.BATCHES.suits))
    caplog.set_level(logging.INFO, "jobs")
    for key in "abc":
        club.keyed.enqueue(key)
    for _ in range(2):
        broker.flushall()
        Ticket.objects.update(sent_at=None)
        assert (worker.send(), broker.llen("celery")) == (3, 3)
    assert caplog.messages == ["Skipping an optimisation, batches: it suits kombu>=5.7,<6, and this is kombu 5.6.2."]
