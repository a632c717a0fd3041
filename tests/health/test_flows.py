"""A flow that waits is under way, and what holds its children up is one incident."""

from datetime import timedelta
from functools import partial

import pytest
from celery.schedules import crontab
from django.db.models import F

from teei.jobs import Snooze, job
from teei.jobs.models import Run, Ticket
from tests.flows import tasks
from tests.flows.conftest import define  # noqa: F401
from tests.health.scene import entry, gist
from tests.health.tasks import stubborn
from tests.support import driver
from tests.support.controls import must_fail

MINUTE, HOUR, DAY = timedelta(minutes=1), timedelta(hours=1), timedelta(days=1)


@job(queue="nowhere")
def stranded(run):
    pass


@job
def between(run):
    run.wait([run.start(stranded)])


@pytest.fixture
def flow(scene, define):  # noqa: F811
    """Runs a function as an hourly periodic task's latest slot, which was a moment ago."""

    def start(function):
        tasks.written["script"] = function
        slot = driver.now().replace(second=0, microsecond=0)
        hourly = crontab(slot.minute)
        scene.start(slot - MINUTE, nightly=entry(hourly, tasks.script)).run(slot)
        return slot

    return start


def test_a_flow_that_waits_for_children_is_well_and_says_so(scene, flow):
    slot = flow(lambda run: run.wait([run.start(tasks.double.using(run_after=1800), 1)]))
    assessment = scene.assess(slot + 10 * MINUTE)
    verdict = scene.verdict("nightly", slot + 10 * MINUTE)
    assert (assessment.concerns(), verdict.next_due) == ([], slot + HOUR)
    assert verdict.reason.endswith(f"waits for its children, such as a run of {tasks.double.name}.")


def test_an_enqueued_flow_that_waits_for_children_is_not_due_in_31_years(scene, define):  # noqa: F811
    scene.start(None)

    @define
    def script(run):
        run.wait([run.start(tasks.double.using(run_after=1800), 1)])

    script.enqueue()
    verdict = scene.run(None).verdict(tasks.script)
    assert (gist(verdict), verdict.next_due) == (("unknown", "ok", "never_ran"), None)


def snooze(run):
    raise Snooze(DAY)


@pytest.mark.parametrize(("body", "words"), [(lambda run: run.sleep("nap", DAY), "sleeps"), (snooze, "snoozes")])
def test_slots_may_wait_an_hour_for_a_flow_and_then_it_is_a_warning(scene, flow, body, words):
    slot = flow(body)
    for minutes in (61, 119):
        assert scene.assess(slot + minutes * MINUTE).concerns() == []
    (concern,) = scene.assess(slot + 121 * MINUTE).concerns()
    assert (concern.name, concern.severity, concern.cause) == ("nightly", "warning", "long_wait")
    assert f"and {words} until" in concern.reason
    assert Ticket.objects.exclude(started_at=None).count() == 1


def test_a_flow_that_failed_once_and_now_waits_is_not_retrying(scene, flow):
    def body(run):
        assert run.attempt > 1
        raise Snooze(DAY)

    slot = flow(body)
    assert Ticket.objects.get().failures_in_a_row == 1
    assert scene.assess(slot + 10 * MINUTE).concerns() == []


@pytest.mark.parametrize(
    ("child", "cause", "name"),
    [(stranded, "no_worker", "Queue nowhere"), (between, "no_worker", "Queue nowhere"), (stubborn, "retrying", None)],
)
def test_a_stuck_child_is_one_incident(scene, flow, child, cause, name):
    slot = flow(lambda run: run.wait([run.start(child)]))
    Ticket.objects.filter(job=stubborn.name).update(due_at=F("due_at") + DAY)
    for later in (10 * MINUTE, 3 * HOUR):
        concerns = scene.assess(slot + later).concerns()
        assert [(each.cause, each.name) for each in concerns] == [(cause, name or child.name)]
        verdict = scene.verdict("nightly", slot + later)
        assert "nightly" in concerns[0].affected
        assert (verdict.state, verdict.incident_key) == ("overdue", concerns[0].key)


def test_without_that_it_is_two(scene, request, monkeypatch):
    monkeypatch.setattr("teei.health.verdicts._take_out_parents", lambda _: [])
    case = {"child": stranded, "cause": "no_worker", "name": "Queue nowhere"}
    must_fail(partial(test_a_stuck_child_is_one_incident, **case), request)


def test_a_child_that_failed_earlier_holds_up_no_flow(scene, flow):
    tasks.fails_until.enqueue("x")
    slot = flow(lambda run: run.wait([run.start(tasks.fails_until.using(run_after=1800), "y")]))
    (concern,) = scene.assess(slot + 10 * MINUTE).concerns()
    assert concern.affected == (tasks.fails_until.name,)


@pytest.mark.parametrize("are_children", [True, False])
def test_a_fan_out_that_moves_is_no_backlog_for_an_hour(scene, flow, are_children):
    start = (lambda run, n: run.start(stranded.using(name=n))) if are_children else (lambda *_: stranded.enqueue())
    slot = flow(lambda run: [start(run, number) for number in range(5)] and None)
    scene.add_worker("w2@test", queues=["nowhere"])
    first = Run.objects.filter(job=stranded.name).earliest("pk")
    driver.start(first.pk, stranded)
    Ticket.objects.filter(pk=first.pk).update(lease_until=slot + DAY)

    def causes(later):
        return [each.cause for each in scene.assess(slot + later).concerns() if each.name == stranded.name]

    assert (causes(10 * MINUTE), causes(65 * MINUTE)) == ([] if are_children else ["backlog"], ["backlog"])
