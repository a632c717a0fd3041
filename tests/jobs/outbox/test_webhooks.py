import logging
from datetime import UTC, date, datetime, timedelta
from email.utils import format_datetime

import pytest
from django.core.exceptions import ImproperlyConfigured
from standardwebhooks import Webhook, WebhookVerificationError

from teei.jobs.models import Run
from teei.jobs.outbox import send_webhook, webhooks
from tests.jobs.outbox.retries import endings, everything_said, last_reason, skip_wait
from tests.jobs.outbox.servers import answer, drip

OLD, NEW = "whsec_b2xkIHNlY3JldA==", "whsec_bmV3IHNlY3JldA=="


def send(url, **options):
    return send_webhook(url, {"event": "joined"}, **{"key": "k", "secret_setting": None, **options})


def verify(secret, received):
    return Webhook(secret).verify(received.body, dict(received.headers))


def test_a_stock_library_verifies_the_signature(worker, web, settings):
    settings.HOOK_SECRET = f" {NEW}\n"
    payload = {"who": "Zoë", "on": date(2026, 3, 1)}
    handle = send_webhook(web.url, payload, key="k", secret_setting="HOOK_SECRET")
    payload["who"] = "Someone else"
    worker.run_due()

    assert handle.outcome == "succeeded"
    assert verify(NEW, web.received[0]) == {"who": "Zoë", "on": "2026-03-01"}
    with pytest.raises(WebhookVerificationError):
        verify(OLD, web.received[0])


def test_each_of_several_secrets_signs(worker, web, settings):
    settings.HOOK_SECRET = [NEW.rstrip("="), "old secret"]
    send(web.url, secret_setting="HOOK_SECRET")
    worker.run_due()

    assert verify(NEW, web.received[0]) == verify(OLD, web.received[0]) == {"event": "joined"}


@pytest.mark.parametrize("secret", ["bmV3IHNlY3JldA==", "bmV3IHNlY3JldA", "url-safe_token-1234", b"\xff raw bytes"])
def test_a_stock_library_verifies_with_the_same_secret_though_it_lacks_its_prefix(worker, web, settings, secret):
    settings.HOOK_SECRET = secret
    send(web.url, secret_setting="HOOK_SECRET")
    worker.run_due()

    assert verify(secret, web.received[0]) == {"event": "joined"}


@pytest.mark.parametrize("secret", ["bmV3IHNlY3JldA==", "hunter2", "grüß dich", "!!!"])
def test_a_receiver_that_takes_such_a_secret_as_it_stands_verifies_too(worker, web, settings, secret):
    settings.HOOK_SECRET = secret
    send(web.url, secret_setting="HOOK_SECRET")
    worker.run_due()

    assert verify(secret.encode(), web.received[0]) == {"event": "joined"}


@pytest.mark.parametrize("status", [408, 409, 421, 423, 429, 500, 503])
def test_a_retry_has_the_same_id_and_another_webhook_does_not(worker, web, status):
    web.replies = [answer(status), answer(204)]
    handle = send(web.url)
    worker.run_due()
    skip_wait()
    worker.run_due()
    send(web.url)
    send(web.url, key="another")
    worker.run_due()

    first, retry, another = [(seen.headers["webhook-id"], seen.headers["Idempotency-Key"]) for seen in web.received]
    assert first == retry != another
    assert endings(handle) == ["failed", "succeeded"]


@pytest.mark.parametrize(
    ("header", "least", "most"),
    [(" 900 ", 900, 901), ("in an hour", 3500, 3601), ("9" * 400, 86_400, 86_401), ("soon", 2, 4), ("-5", 2, 4)],
    ids=["seconds", "date", "absurd", "unreadable", "negative"],
)
def test_retry_after_is_honoured(worker, web, header, least, most):
    if header == "in an hour":
        header = format_datetime(datetime.now(UTC) + timedelta(hours=1), usegmt=True)
    web.replies = [answer(429, headers={"Retry-After": header})]
    send(web.url)
    worker.run_due()

    assert least <= skip_wait() < most


@pytest.mark.parametrize("status", [301, 400, 404, 410, 422])
def test_a_final_refusal_is_not_retried(worker, web, status):
    web.replies = [answer(status, headers={"Location": web.url})]
    handle = send(web.url)
    worker.run_due()

    assert (handle.outcome, len(web.received)) == ("failed", 1)
    assert f"127.0.0.1 answered {status}" in last_reason(handle)


def test_the_budget_ends_a_reply_that_drips(worker, web, settings):
    settings.JOBS_TASKS = {"jobs.outbox.webhook": {"budget": 0.5}}
    web.replies = [drip(b"HTTP/1.1 200 OK\r\nX-Slow: ")]
    handle = send(web.url)
    worker.run_due()

    assert endings(handle) == ["undispatched"]
    assert "did not finish its reply" in last_reason(handle)


def test_an_endless_body_does_not_undo_a_delivery(worker, web):
    web.replies = [drip()]
    handle = send(web.url)
    worker.run_due()

    assert handle.outcome == "succeeded"


def test_a_private_address_is_refused_for_good_when_asked(worker, web):
    handle = send(web.url, public_only=True)
    worker.run_due()

    assert (handle.outcome, web.received) == ("failed", [])


def test_secrets_are_used_but_neither_stored_nor_logged(worker, web, settings, caplog):
    caplog.set_level(logging.DEBUG)
    settings.HOOK_URL, settings.HOOK_SECRET, settings.HOOK_TOKEN = f"{web.url}/hunter1", "hunter2", "hunter3"
    web.replies = [answer(400, b"hunter1 hunter3")]
    send("HOOK_URL", secret_setting="HOOK_SECRET", token_setting="HOOK_TOKEN")
    worker.run_due()

    assert (web.received[0].path, web.received[0].headers["Authorization"]) == ("/hunter1", "Bearer hunter3")
    assert "hunter" not in Run.objects.get().arguments + everything_said(caplog)


@pytest.mark.parametrize("secret", ["", [""], "whsec_", "whsec_not base64!", [NEW, None], 1234])
def test_without_a_usable_secret_it_waits_rather_than_go_unsigned(worker, web, settings, secret):
    settings.HOOK_SECRET = secret
    handle = send(web.url, secret_setting="HOOK_SECRET")
    worker.run_due()
    assert web.received == []
    assert "HOOK_SECRET" in last_reason(handle)

    settings.HOOK_SECRET = NEW
    skip_wait()
    worker.run_due()
    assert handle.outcome == "succeeded"


@pytest.mark.parametrize(
    ("url", "options", "complaint"),
    [
        ("127.0.0.1/hunter2", {}, "URL is not valid"),
        ("http://me:hunter2@127.0.0.1/", {}, "holds a login"),
        ("NO_SUCH_SETTING", {}, "`url` names no Django setting"),
        ("http://127.0.0.1/", {"secret_setting": "whsec_hunter2"}, "not its value"),
        ("http://127.0.0.1/", {"token_setting": "HUNTER2"}, "not its value"),
    ],
)
def test_a_mistake_is_refused_at_once_without_quoting_the_secret(db, url, options, complaint):
    with pytest.raises((ValueError, ImproperlyConfigured), match=complaint) as caught:
        send(url, **options)

    assert "hunter2" not in str(caught.value).lower()
    assert not Run.objects.exists()


def test_a_409_that_is_taken_as_final_is_not_retried(worker, web, monkeypatch):
    monkeypatch.setattr(webhooks, "PASSING_REFUSALS", webhooks.PASSING_REFUSALS - {409})
    web.replies = [answer(409), answer(204)]
    handle = send(web.url)
    worker.run_due()

    assert handle.outcome == "failed"


def test_a_secret_that_is_only_taken_as_it_stands_does_not_verify_in_a_stock_library(
    worker, web, settings, monkeypatch
):
    monkeypatch.setattr(webhooks, "keys_of", lambda secret: [secret.encode()])
    with pytest.raises(WebhookVerificationError):
        test_a_stock_library_verifies_with_the_same_secret_though_it_lacks_its_prefix(worker, web, settings, NEW[6:])
