import pytest
from django.test import Client
from playwright.sync_api import expect

from teei.health.admin import many
from teei.jobs import operations
from teei.jobs.models import Bulk, JobPause, Run, Ticket
from teei.jobs.operations import bulk
from tests.health.admin import jobs
from tests.health.admin.helpers import url, words
from tests.jobs.operating import ended, live_runs
from tests.support import driver
from tests.support.forms import confirm


@pytest.fixture
def failed(worker, monkeypatch):
    """Ten failed runs, of which one request deals with four."""
    monkeypatch.setattr(bulk, "PART", 4)
    monkeypatch.setattr(many, "SITTING", 0)
    ended(jobs.fine, 10)


def count(client, verb, **search):
    return client.post(url("run_count", **search), {"verb": verb}, follow=True)


def job_page(client, task):
    return client.get(url("overview_job", key=f"job:{task.name}"))


def test_all_that_a_search_finds_are_counted_and_anyone_can_go_on_from_where_it_was_cut_off(
    failed, admin_client, staff
):
    ended(jobs.broken, 1)
    question = count(admin_client, "retry", job=jobs.fine.name, q="refused")
    assert "Retry 10 runs?" in words(question)
    ended(jobs.fine, 3)
    assert live_runs() == 0
    assert "4 of 10 so far." in words(confirm(admin_client, question))
    assert "nothing more was done" in words(confirm(admin_client, question))
    assert live_runs() == 4

    other, address = staff("view_run", "operate_run"), url("run_bulk", Bulk.objects.get().pk)
    assert "and 6 remain" in words(other.get(url("run_changelist")))
    for _ in range(3):
        page = other.post(address, {"_continue": ""}, follow=True)
    assert "Finished. Queued 10 runs again." in words(page)
    assert live_runs() == 10


def test_once_it_is_stopped_it_does_not_go_on(failed, admin_client):
    address = confirm(admin_client, count(admin_client, "settle")).wsgi_request.path
    admin_client.post(address, {"_stop": ""})
    assert "did not reach 6 runs" in words(admin_client.post(address, {"_continue": ""}, follow=True))
    assert Run.objects.filter(unsettled=True).count() == 6


def test_uncertain_runs_are_settled_together_only_with_a_finding(worker, admin_client):
    ended(jobs.payout, 2, "uncertain")
    assert "There is nothing to settle" in words(count(admin_client, "settle"))
    assert "may already have done" in words(count(admin_client, "retry", state="uncertain"))
    question = count(admin_client, "settle", state="uncertain")
    assert "required" in words(confirm(admin_client, question))
    confirm(admin_client, question, finding="succeeded")
    assert Run.objects.filter(outcome="succeeded").count() == 2


def test_each_step_needs_the_permission_a_post_and_a_token(failed, admin_client, staff):
    steps = [
        url("run_count"),
        count(admin_client, "retry").wsgi_request.path,
        url("overview_pause_job", id=jobs.fine.name),
    ]
    forged, data = Client(enforce_csrf_checks=True), {"verb": "retry", "why": "x"}
    forged.cookies.update(admin_client.cookies)
    viewer, operator = staff("view_run"), staff("view_run", "operate_run")

    def stored():
        return Bulk.objects.count(), live_runs(), JobPause.objects.count()

    for address in steps:
        assert viewer.post(address, data).status_code == forged.post(address, data).status_code == 403
        admin_client.get(address)
    assert stored() == (1, 0, 0)
    for address in steps:
        operator.post(address, data)
    assert stored() == (2, 4, 1)


def test_a_search_that_makes_no_sense_gets_a_message(failed, admin_client, settings):
    settings.TIME_ZONE = "Pacific/Kiritimati"
    odd = ["0001-01-01", "9999-12-31", "9999-12-31T23:59", "9" * 40, "-1", "a\0b"]
    for name in ("day", "since", "until", "cursor", "job", "error", "parent"):
        for value in odd:
            assert count(admin_client, "retry", **{name: value}).status_code == 200
    for value in odd:
        assert "Correct the search" in words(count(admin_client, value))
        assert "no such job" in words(admin_client.get(url("overview_pause_job", id=value), follow=True))
    assert not live_runs()


def test_a_job_is_paused_from_its_page_and_a_retry_says_that_it_waits(failed, admin_client):
    assert "Pause the job" in words(job_page(admin_client, jobs.fine))
    question = admin_client.get(url("overview_pause_job", id=jobs.fine.name))
    assert "holds back 0 runs now" in words(question)
    confirm(admin_client, question, why="Runaway")
    text = words(job_page(admin_client, jobs.fine))
    assert "by admin: Runaway" in text
    assert "Resume the job" in text
    retry = admin_client.get(url("run_retry", id=Run.objects.first().pk))
    assert "It waits for the pause of its job to end." in words(confirm(admin_client, retry))


def test_a_late_resume_does_not_end_a_pause_that_someone_made_since(worker, admin_client):
    operations.pause_job(jobs.fine.name, who="ann")
    question = admin_client.get(url("overview_resume_job", id=jobs.fine.name))
    operations.resume_job(jobs.fine.name, who="ann")
    operations.pause_job(jobs.fine.name, who="bob")
    again = confirm(admin_client, question)
    assert JobPause.objects.get(until=None).who == "bob"
    confirm(admin_client, again)
    assert not JobPause.objects.filter(until=None).exists()


def test_a_retrying_run_is_found_by_its_error_with_its_attempts(worker, admin_client, remove_guard):
    run = jobs.backing_off.enqueue()
    worker.run_due()
    jobs.fine.enqueue()
    page = admin_client.get(url("run_changelist", q="NOT yet"))
    assert [(found.pk, found.state, found.last_attempt) for found in page.context["runs"]] == [(run.id, "retrying", 1)]
    assert "RuntimeError: not yet" in words(page)
    remove_guard("searching attempts")
    assert not admin_client.get(url("run_changelist", q="NOT yet")).context["runs"]


def test_a_runs_page_prints_the_task_id_of_each_message(worker, admin_client):
    run = jobs.partial.enqueue()
    worker.run_due()
    operations.retry(run.id, who="ann")
    task_id = worker.fetch()["headers"]["id"]
    assert task_id == str(Ticket.objects.get().message_id)
    text = words(admin_client.get(url("run_change", run.id)))
    assert f"Celery task id{task_id}" in text
    assert f"Task id {run.id}" in text
    assert admin_client.get(url("run_changelist", q=task_id)).context["runs"][0].pk == run.id


def test_a_backlog_does_not_hide_what_ran_from_a_jobs_page(failed, admin_client):
    driver.store(jobs.fine, 100)
    page = job_page(admin_client, jobs.fine)
    assert [run.state for run in page.context["runs"]] == ["waiting"] * 3 + ["failed"] * 10
    assert "all that wait" in words(page)


def test_in_a_browser_the_page_goes_on_to_the_end_past_a_timeout(failed, visit):
    with visit(url("run_changelist")) as page:
        page.get_by_role("button", name="Retry all…").click()
        timeouts = []

        def time_out_once(route):
            if route.request.resource_type == "fetch" and not timeouts:
                timeouts.append(route.fulfill(status=504, body="Gateway Timeout"))
            else:
                route.continue_()

        page.route("**/many/*/", time_out_once)
        page.get_by_role("button", name="Retry 10 runs").click()
        expect(page.get_by_text("Queued 10 runs again.")).to_be_visible()
    assert (live_runs(), len(timeouts)) == (10, 1)


def test_a_traceback_wraps_on_a_phone(worker, visit):
    run = jobs.broken.enqueue()
    worker.run_due()
    with visit(url("run_change", run.id), viewport={"width": 390, "height": 800}) as page:
        assert page.locator("#tracebacks pre").first.evaluate("pre => pre.scrollWidth <= pre.clientWidth")
        page.add_style_tag(content="pre { white-space: pre !important; }")  # The control.
        assert page.locator("#tracebacks pre").first.evaluate("pre => pre.scrollWidth > pre.clientWidth")
