from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

import pytest
from django.db import connections
from django.test import Client
from django_celery_beat.models import PeriodicTask

from teei.jobs import operations
from teei.jobs.ledger import submissions
from teei.jobs.models import Action, Pause, Run, Submission
from tests.health.admin import jobs
from tests.health.admin.helpers import claim, latest, url, words
from tests.jobs.admin.helpers import TASKS
from tests.support.forms import confirm, hidden

GUARDED = pytest.mark.parametrize("guarded", [True, False], ids=["guarded", "control"])


def run_now_page(client):
    return client.get(url("overview_run", id=PeriodicTask.objects.get(name="a-fine").pk))


def manual_runs():
    return Run.objects.filter(origin="manual").count()


@GUARDED
def test_a_double_click_queues_one_run_and_both_answers_lead_to_it(mixed, admin_client, remove_guard, guarded):
    guarded or remove_guard("submitting once")
    page, together = run_now_page(admin_client), Barrier(2)

    def click(_):
        client = Client()
        client.cookies.update(admin_client.cookies)
        together.wait()
        try:
            return client.post(page.wsgi_request.get_full_path(), hidden(page)).url
        finally:
            connections.close_all()

    with ThreadPoolExecutor(2) as threads:
        destinations = set(threads.map(click, range(2)))
    assert (manual_runs() == len(destinations) == 1) is guarded


def test_a_second_submit_says_what_the_first_did_and_a_new_page_acts_again(mixed, admin_client):
    page = run_now_page(admin_client)
    assert "Queued a run of a-fine." in words(confirm(admin_client, page))
    assert "nothing more was done. The first time: Queued a run of a-fine." in words(confirm(admin_client, page))
    assert manual_runs() == 1
    confirm(admin_client, run_now_page(admin_client))
    assert manual_runs() == 2


@GUARDED
def test_an_action_of_the_list_that_asks_nothing_happens_once(mixed, admin_client, remove_guard, guarded):
    guarded or remove_guard("submitting once")
    task, page = PeriodicTask.objects.get(name="a-fine"), admin_client.get(TASKS)
    for action in ("run_tasks", "run_tasks", "disable_tasks", "disable_tasks"):
        PeriodicTask.objects.filter(pk=task.pk).update(enabled=True)  # As someone else may, between the two.
        admin_client.post(TASKS, {**hidden(page), "action": action, "_selected_action": task.pk, "index": 0})
    task.refresh_from_db()
    assert (manual_runs(), task.enabled) == ((1, True) if guarded else (2, False))


def test_a_refused_form_can_be_submitted_again(mixed, admin_client, settings):
    page, armed = run_now_page(admin_client), settings.JOBS_ARMED
    settings.JOBS_ARMED = []
    assert "does not arm here" in words(confirm(admin_client, page))
    settings.JOBS_ARMED = armed
    confirm(admin_client, page)
    assert manual_runs() == 1


def test_a_form_whose_first_request_died_is_not_carried_out_again(mixed, admin_client, monkeypatch):
    monkeypatch.setattr(submissions, "PATIENCE", 0)
    page = run_now_page(admin_client)
    confirm(admin_client, page)
    Submission.objects.update(destination="", said="")
    assert "was cut short" in words(confirm(admin_client, page))
    assert manual_runs() == 1


@GUARDED
def test_a_late_retry_does_not_restart_a_run_that_was_since_cancelled(mixed, admin_client, remove_guard, guarded):
    guarded or remove_guard("acting on what was shown")
    run = latest("z-broken")
    page = admin_client.get(url("run_retry", id=run.pk))
    operations.retry(run.pk, who="ann")
    operations.cancel(run.pk, who="ann")
    answer = confirm(admin_client, page)
    assert (latest("z-broken").outcome == "cancelled") is guarded
    if guarded:
        assert "It has changed since you were shown it" in words(answer)
        confirm(admin_client, answer)
        assert latest("z-broken").outcome is None


def test_a_run_that_started_after_the_question_is_still_cancelled(worker, admin_client):
    run = jobs.fine.enqueue()
    page = admin_client.get(url("run_cancel", id=run.id))
    claim(run.id)
    confirm(admin_client, page)
    assert Run.objects.get().outcome == "cancelled"


@GUARDED
def test_select_all_means_the_tasks_that_the_question_listed(mixed, admin_client, remove_guard, guarded):
    guarded or remove_guard("acting on what was shown")
    first = PeriodicTask.objects.get(name="a-fine")
    shown = PeriodicTask.objects.count() - 1
    page = admin_client.post(TASKS, {"action": "pause_tasks", "select_across": 1, "_selected_action": first.pk})
    PeriodicTask.objects.create(name="newcomer", task=first.task, crontab=first.crontab)
    PeriodicTask.objects.filter(name="m-partial").delete()
    text = words(confirm(admin_client, page, why="Upgrade"))
    assert (Pause.objects.count() == shown and not Action.objects.filter(target="newcomer").exists()) is guarded
    assert ("Left 1 alone. It was not in the selection that you were shown." in text) is guarded
    assert "Left 1 alone. It has been deleted" in text
