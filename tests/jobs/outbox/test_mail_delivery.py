from contextlib import suppress

import pytest
from django.core.mail import EmailMessage
from django.db import transaction

from teei.jobs.models import Run
from teei.jobs.outbox import send_mail
from tests.jobs.outbox.retries import endings, last_reason, skip_wait


def hello(*to):
    return EmailMessage("Hello", "Welcome.", "club@example.org", to or ["ann@example.org"])


def test_mail_waits_out_an_hour_without_a_server_and_is_then_sent_once(worker, smtp):
    smtp.stop()
    handle = send_mail(hello(), key="welcome:1")

    waited = 0
    while waited < 3600:
        worker.run_due()
        waited += skip_wait()
    assert handle.outcome is None
    assert set(endings(handle)) == {"undispatched"}

    smtp.start()
    worker.run_due()
    again = send_mail(hello(), key="welcome:1")
    worker.run_due()

    assert (handle.outcome, again.id, again.created) == ("succeeded", handle.id, False)
    assert [message["Subject"] for message in smtp.received] == ["Hello"]


def test_it_is_retried_for_a_day(worker, smtp):
    smtp.stop()
    handle = send_mail(hello(), key="welcome:1")

    waited = 0
    while worker.run_due() and handle.outcome is None:
        waited += skip_wait()

    assert handle.outcome == "undispatched"
    assert 24 <= waited / 3600 < 32


@pytest.mark.parametrize(("send", "sent"), [(lambda mail: send_mail(mail, key="k"), 0), (EmailMessage.send, 1)])
def test_a_rollback_takes_the_mail_back_which_sending_directly_cannot(worker, smtp, send, sent):
    with suppress(ZeroDivisionError), transaction.atomic():
        send(hello())
        raise ZeroDivisionError
    worker.run_due()

    assert len(smtp.received) == sent


@pytest.mark.parametrize(
    "refusals",
    [
        {"DATA": "451 Try later"},
        {"ann@example.org": "450 Greylisted"},
        {"ann@example.org": "421 Shutting down"},
        {"ann@example.org": "552 Too many recipients"},
        {"MAIL": "530 Log in first"},
    ],
)
def test_a_passing_refusal_is_retried_with_the_same_message_id(worker, smtp, refusals):
    smtp.refusals = refusals
    handle = send_mail(hello(), key="k")
    worker.run_due()
    smtp.refusals = {}
    skip_wait()
    worker.run_due()

    assert endings(handle) == ["failed", "succeeded"]
    assert len(smtp.received) == 1
    assert len({(message["Message-ID"], message["Date"]) for message in smtp.offered}) == 1


@pytest.mark.parametrize("refused", ["MAIL", "ann@example.org", "DATA"])
def test_a_final_refusal_is_not_retried(worker, smtp, refused):
    smtp.refusals = {refused: "550 Never"}
    handle = send_mail(hello(), key="k")
    worker.run_due()

    assert handle.outcome == "failed"
    assert "refused the message for good: 550 Never" in last_reason(handle)


@pytest.mark.parametrize("refused", ["MAIL", "DATA"])
def test_a_message_that_is_too_large_is_not_retried(worker, smtp, refused):
    smtp.refusals = {refused: "552 Too large"}
    handle = send_mail(hello(), key="k")
    worker.run_due()

    assert (handle.outcome, endings(handle)) == ("failed", ["failed"])


@pytest.mark.parametrize("code", [452, 552])
def test_more_recipients_than_the_server_takes_at_once_get_one_copy_each(worker, smtp, code):
    smtp.most_recipients, smtp.too_many = 100, f"{code} Too many recipients"
    everyone = [f"member{number}@example.org" for number in range(250)]
    send_mail(hello(*everyone), key="k")

    assert worker.run_due() == ["succeeded"] * 3
    assert [address for message in smtp.received for address in message.recipients] == everyone


def test_a_552_that_is_taken_as_final_leaves_recipients_out(worker, smtp, monkeypatch):
    monkeypatch.setattr("teei.jobs.outbox.mail.is_final_for_recipient", lambda code: code >= 500)
    smtp.most_recipients, smtp.too_many = 1, "552 Too many recipients"
    send_mail(hello("ann@example.org", "bo@example.org"), key="k")

    assert (worker.run_due(), len(smtp.received)) == (["degraded"], 1)


def test_when_only_some_are_refused_the_rest_get_one_copy_each(worker, smtp):
    smtp.refusals = {"gone@example.org": "550 No such user", "full@example.org": "452 Mailbox full"}
    handle = send_mail(hello("ann@example.org", "gone@example.org", "full@example.org"), key="k")
    worker.run_due()
    del smtp.refusals["full@example.org"]
    skip_wait()
    worker.run_due()

    assert [message.recipients for message in smtp.received] == [["ann@example.org"], ["full@example.org"]]
    assert smtp.received[0].items() == smtp.received[1].items()
    assert handle.outcome == "degraded"
    assert "refused gone@example.org (550 No such user)" in last_reason(handle)


def test_a_bad_goodbye_does_not_send_the_message_again(worker, smtp):
    smtp.refusals = {"QUIT": "x" * 10_000}  # Longer than smtplib will read.
    handle = send_mail(hello(), key="k")
    worker.run_due()

    assert (handle.outcome, len(smtp.received)) == ("succeeded", 1)


def test_a_missing_key_is_refused(db):
    with pytest.raises(TypeError, match="The key is None"):
        send_mail(hello(), key=None)

    assert not Run.objects.exists()
