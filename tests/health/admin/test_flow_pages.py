"""A run's page draws its flow."""

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext

from teei.jobs import Snooze
from teei.jobs.delivery import stops
from teei.jobs.models import Run
from tests.club.models import Member
from tests.flows import tasks
from tests.flows.conftest import define  # noqa: F401
from tests.flows.helpers import children
from tests.health.admin import jobs
from tests.health.admin.helpers import url, words
from tests.support import driver
from tests.support.forms import confirm


@pytest.fixture
def page(admin_client):
    return lambda run_id: admin_client.get(url("run_change", run_id))


def lines(response):
    return [(line.kind, line.name, line.state, line.holds_it_up) for line in response.context["flow"].lines]


def test_steps_and_children_are_in_the_order_that_they_began_and_a_sleep_holds_it_up(worker, page):
    handle = tasks.pipeline.enqueue(nap=7200)
    worker.run_due()
    assert lines(shown := page(handle.id)) == [
        ("step", "extract", "succeeded", False),
        *[("child", f"no. {number}", "succeeded", False) for number in (1, 2, 3)],
        ("sleep", "nap", "waiting", True),
    ]
    assert "It sleeps, and holds no worker. It goes on in 2 h." in words(shown)
    assert "3 of 3 children ended" in words(shown)
    assert "It enqueued" not in words(shown)
    assert "A child of" in words(page(children(handle)[0]))


def test_the_child_in_trouble_holds_it_up_and_childrens_progress_adds_up(worker, page):
    handle = jobs.flow.enqueue()
    worker.run_due()
    shown = page(handle.id)
    assert lines(shown)[1:] == [
        ("children", "", "failed", False),
        ("child", "no. 4", "failed", False),
        ("child", jobs.MARKUP, "retrying", True),
    ]
    assert "9 succeeded, 1 failed" in words(shown)
    assert "45 of 100" in words(shown)
    assert "The run waits for this. RuntimeError: not yet" in words(shown)
    assert "It waits for its children, and holds no worker." in words(shown)
    assert str(driver.now().year + 31) not in shown.content.decode()
    assert (shown.context["run"].state, shown.context["can_retry"]) == ("waiting", True)


def test_a_spread_counts_the_rows_that_its_children_have_swept(worker, page):
    Member.objects.bulk_create(Member() for _ in range(40))
    handle = tasks.visit_all.enqueue(4)
    for _ in range(4):
        worker.run_next()
    assert "3 of 10 children ended 12 of 40 rows" in words(page(handle.id))


def test_the_page_does_not_grow_with_the_flow(worker, page, define):  # noqa: F811
    @define
    def script(run, size):
        for number in range(size):
            run.step(number, int)
        run.wait([run.start(tasks.double.using(run_after=600), number) for number in range(size)])

    sizes = []
    for size in (40, 400):
        handle = script.enqueue(size)
        worker.run_due()
        with CaptureQueriesContext(connection) as queries:
            sizes.append((len(lines(page(handle.id))), len(queries)))
    assert sizes[0] == sizes[1]
    assert "370 earlier steps" in words(page(handle.id))


def test_a_step_that_failed_is_named(worker, page, define):  # noqa: F811
    @define
    def script(run):
        run.step("divide", lambda: 1 / 0)

    handle = script.enqueue()
    worker.run_due()
    assert lines(page(handle.id)) == [("step", "divide", "unfinished", False)]


def test_a_flow_that_failed_once_and_snoozes_is_waiting(worker, page, admin_client, define):  # noqa: F811
    @define
    def script(run):
        assert run.attempt > 1
        raise Snooze(7200)

    handle = script.enqueue()
    worker.run_due()
    assert "It snoozes, and holds no worker. It goes on in 2 h." in words(page(handle.id))
    listed = admin_client.get(url("run_changelist", state="waiting")).context["runs"]
    assert [(run.pk, run.last_attempt) for run in listed] == [(handle.id, 2)]


def test_stop_waits_for_a_child_that_is_running(worker, page, admin_client, staff):
    handle = tasks.pipeline.enqueue()
    worker.run_next()
    child = driver.start(children(handle)[0], tasks.double)
    address = url("run_stop", id=handle.id)
    assert address in page(handle.id).content.decode()
    assert staff("view_run").get(address).status_code == 403

    confirm(admin_client, admin_client.get(address), why="Wrong prices")
    shown = page(handle.id)
    assert "It is being stopped" in words(shown)
    assert address not in shown.content.decode()
    child.succeed()
    stops.carry_out()
    assert (handle.outcome, Run.objects.get(pk=handle.id).reason) == ("cancelled", "Stopped by admin. Wrong prices")
