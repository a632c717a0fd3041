import re
from datetime import timedelta
from uuid import uuid4

import pytest
from django.test import Client

from teei.health.models import Incident
from teei.jobs.models import Action, Cursor, Run
from tests.health.admin import jobs
from tests.health.admin.helpers import key, latest, lose, open_incident, url, words
from tests.support import driver

VIEW, OPERATE, HANDLE = ("view_run", "view_incident"), "operate_run", "handle_incident"


@pytest.fixture
def actions(mixed):
    """Each action's URL, the permission that it needs, and what to post."""
    first, second = Run.objects.filter(outcome="failed")[:2]
    incident = open_incident(key("z-broken"), "z-broken").pk
    return {
        "run": (url("overview_run", id=Cursor.objects.get(name="a-fine").periodic_task_id), OPERATE, {}),
        "retry": (url("run_retry", id=first.pk), OPERATE, {}),
        "cancel": (url("run_cancel", id=first.pk), OPERATE, {}),
        "settle": (url("run_settle", id=second.pk), OPERATE, {}),
        "acknowledge": (url("incident_acknowledge", id=incident), HANDLE, {}),
        "silence": (url("incident_silence", id=incident), HANDLE, {"hours": 8}),
        "unsilence": (url("incident_unsilence", id=incident), HANDLE, {}),
    }


def test_each_action_needs_a_post_a_token_and_its_permission_and_is_logged(actions, staff):
    for verb, (address, permission, data) in actions.items():
        Action.objects.all().delete()
        allowed, other = staff(*VIEW, permission), staff(*VIEW, *{OPERATE, HANDLE} - {permission})
        forged = Client(enforce_csrf_checks=True)
        forged.cookies.update(allowed.cookies)
        assert forged.post(address, data).status_code == other.post(address, data).status_code == 403
        assert "login" in Client().post(address, data).url
        asked = allowed.get(address)
        assert asked.status_code == 200
        assert not Action.objects.exists()

        assert allowed.post(address, {**data, "why": " because "}).status_code == 302
        who = asked.wsgi_request.user.username
        assert list(Action.objects.values_list("verb", "who", "why")) == [(verb, who, "because")]


def test_run_now_leads_to_the_new_run(actions, admin_client, worker):
    response = admin_client.post(actions["run"][0])
    worker.run_due()
    assert response.url == url("run_change", Run.objects.get(origin="manual", outcome="succeeded").pk)


def test_a_refusal_is_shown_with_what_was_typed(actions, admin_client, settings):
    settings.JOBS_ARMED = []
    page = admin_client.post(actions["run"][0], {"why": "my long reason"})
    assert "JOBS_ARMED does not arm here" in words(page)
    assert "my long reason" in page.text
    assert not Run.objects.filter(origin="manual").exists()


def test_retrying_many_runs_leaves_alone_those_that_cannot_be(mixed, admin_client):
    chosen = [*Run.objects.filter(outcome="failed").values_list("pk", flat=True), latest("a-fine").pk]
    text = words(admin_client.post(url("run_retry", id=chosen), follow=True))
    assert "Queued 3 runs again." in text
    assert "Left 1 alone." in text
    assert set(Run.objects.filter(outcome=None).values_list("pk", flat=True)) == set(chosen[:3])


@pytest.mark.parametrize("finding", ["succeeded", "failed"])
def test_an_uncertain_run_is_settled_only_with_a_finding(worker, admin_client, finding):
    run = jobs.payout.enqueue()
    lose(run.id)
    assert "may already have done its outside work" in words(admin_client.get(url("run_retry", id=run.id)))
    assert "required" in words(admin_client.post(url("run_settle", id=run.id)))
    assert Run.objects.get().outcome == "uncertain"
    admin_client.post(url("run_settle", id=run.id), {"finding": finding})
    assert Run.objects.values_list("outcome", "unsettled").get() == (finding, False)


def test_an_incident_shows_who_has_it_in_hand(actions, admin_client):
    admin_client.post(actions["acknowledge"][0], {"why": "on it"})
    admin_client.post(actions["silence"][0], {"hours": 8})
    assert timedelta(hours=7) < Incident.objects.get().silenced_until - driver.now() <= timedelta(hours=8)
    for address in (url("overview"), url("overview_job", key=key("z-broken")), url("incident_changelist")):
        text = words(admin_client.get(address))
        assert "Acknowledged by admin" in text
        assert "Silenced by admin; ends in 8 h." in text
        assert re.search(r"admin acknowledged it (now|\d+ s ago): on it", text)


@pytest.mark.parametrize("action", ["run_retry", "overview_run", "incident_silence"])
def test_a_missing_or_mistyped_target_gets_a_message(worker, admin_client, action):
    for target in ([], "", "x", "\0", str(uuid4()), "9" * 30, ["1"] * 101):
        text = words(admin_client.post(url(action, id=target), follow=True))
        assert "There is no such" in text or "Select from 1 to 100" in text


def test_an_action_goes_back_only_within_the_site(worker, admin_client):
    def destination(back):
        return admin_client.post(url("run_cancel", id=jobs.fine.enqueue().id, next=back)).url

    assert destination("/admin/teei_jobs/run/?q=x") == "/admin/teei_jobs/run/?q=x"
    for elsewhere in ("https://elsewhere.invalid/", "//elsewhere.invalid", "/\\elsewhere.invalid", "javascript:x"):
        assert destination(elsewhere) == url("overview")
