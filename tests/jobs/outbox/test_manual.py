"""The examples of docs/outbox.md, run as they are printed."""

import json
import re
from pathlib import Path
from types import ModuleType

import pytest
from celery import current_app
from django.core import mail as django_mail
from standardwebhooks import Webhook

from tests.jobs.outbox.servers import answer

PAGE = Path(__file__).parents[3] / "docs" / "outbox.md"


def blocks(language):
    return re.findall(rf"```{language}\n(.*?)```", PAGE.read_text(), re.DOTALL)


@pytest.fixture(scope="module")
def manual():
    module = ModuleType("outbox_manual")
    exec("\n".join(blocks("python")), vars(module))
    yield module
    for name in [name for name in current_app.tasks if name.startswith("outbox_manual.")]:
        del current_app.tasks[name]


@pytest.fixture
def user(manual, worker):
    user = manual.sign_up("ann", "ann@example.org")
    worker.run_due()
    return user


def test_signing_up_sends_a_welcome(user):
    assert [(mail.to, mail.body) for mail in django_mail.outbox] == [(["ann@example.org"], "Hello, ann.")]


def test_reports_are_requested_once_a_day(manual, worker, user, monkeypatch):
    built = []
    monkeypatch.setattr(current_app.tasks[manual.build_report.name], "run", lambda *args: built.append(args))
    for _ in range(2):
        manual.reports.using(run_after=user.date_joined).enqueue()
        worker.run_due()

    assert built == [(user.pk, user.date_joined)]


def test_the_announcement_is_signed(manual, worker, user, web, settings):
    settings.CRM_URL, settings.CRM_SECRET = web.url, "whsec_c2VjcmV0"
    manual.announce(user)
    worker.run_due()

    [seen] = web.received
    assert Webhook(settings.CRM_SECRET).verify(seen.body, dict(seen.headers))["data"]["id"] == user.pk


def test_both_kinds_of_call_take_the_printed_reply(manual, worker, user, web, settings):
    settings.BILLING_URL, settings.BILLING_TOKEN = web.url, "token"
    web.replies = [answer(200, json.loads(*blocks("json")))]
    handles = [manual.request_export(user), manual.close_the_books.enqueue()]
    worker.run_due()

    assert [(handle.outcome, handle.result) for handle in handles] == [("degraded", {"closed": 118})] * 2


def test_rates_are_read(manual, db, web, settings):
    settings.RATES_URL = web.url
    web.replies = [answer(200, {"EUR": 1})]

    assert manual.read_rates() == {"EUR": 1}
