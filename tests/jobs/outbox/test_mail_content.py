from email.message import MIMEPart
from email.mime.image import MIMEImage

import django
import pytest
from django.core.mail import EmailMessage, EmailMultiAlternatives, get_connection
from django.utils import translation

from teei.jobs.models import Run
from teei.jobs.outbox import send_mail

PICTURE = bytes(range(256))


def inline_picture():
    if django.VERSION >= (6, 0):
        part = MIMEPart()
        part.set_content(PICTURE, "image", "png", cid="<logo>")
    else:
        part = MIMEImage(PICTURE, "png")
        part["Content-ID"] = "<logo>"
    return part


def outline(message):
    headers = ("Subject", "From", "To", "Cc", "Bcc", "Reply-To", "X-Club")
    parts = [
        (p.get_content_type(), p.get_filename(), p["Content-ID"], p.get_payload(decode=True)) for p in message.walk()
    ]
    return message.recipients, [message[name] for name in headers], parts


def test_it_arrives_as_it_would_have_if_sent_directly(worker, smtp):
    message = EmailMultiAlternatives(
        "Привіт, Zoë",
        "Plain ✓\n.\nEnd",
        "Klub Café <club@exämple.org>",
        ["Zoë <zoe@example.org>"],
        cc=["cc@example.org"],
        bcc=["hidden@example.org"],
        reply_to=["desk@example.org"],
        headers={"X-Club": "chess"},
    )
    message.attach_alternative('<p>Rich ✓ <img src="cid:logo"></p>', "text/html")
    message.attach("résumé.pdf", PICTURE)
    message.attach("notes.txt", "naïve\n")
    message.attach("earlier.eml", EmailMessage("Earlier", "Text", to=["zoe@example.org"]), "message/rfc822")
    message.attach(inline_picture())

    send_mail(message, key="k")
    worker.drain()
    message.send()

    stored, direct = smtp.received
    assert outline(stored) == outline(direct)
    assert PICTURE in [part.get_payload(decode=True) for part in stored.walk()]
    assert stored["Message-ID"].endswith("@xn--exmple-cua.org>")


def test_its_content_and_language_are_those_of_the_moment_it_was_queued(worker, mailoutbox):
    message = EmailMessage(translation.gettext_lazy("Monday"), "<p>First</p>", to=["ann@example.org"])
    message.content_subtype, message.tags = "html", ["welcome"]
    with translation.override("de"):
        send_mail(message, key="k")
    message.body = "Second"
    worker.drain()

    [sent] = mailoutbox
    assert (sent.subject, sent.body, sent.content_subtype, sent.tags) == ("Montag", "<p>First</p>", "html", ["welcome"])


def test_a_message_id_of_the_callers_is_kept(worker, smtp):
    send_mail(EmailMessage(to=["ann@example.org"], headers={"message-id": "<mine@example.org>"}), key="k")
    worker.drain()

    assert smtp.received[0].get_all("Message-ID") == ["<mine@example.org>"]


class Signed(EmailMessage):
    def message(self):
        return super().message()


@pytest.mark.parametrize(
    ("make", "complaint"),
    [
        (lambda to: "Hello", "takes an EmailMessage"),
        (lambda to: EmailMessage("Hello", to=[""]), "no recipient"),
        (lambda to: EmailMessage("Hello\nBcc: eve@example.org", to=to), "newlines|linefeed"),
        (lambda to: EmailMessage(to=to, bcc=["a@example.org\nDATA"]), "line break"),
        (lambda to: EmailMessage(to=to, bcc=["a@example.org, b@example.org"]), "one address"),
        (lambda to: EmailMessage(to=to, connection=get_connection()), "connection of its own"),
        (lambda to: Signed(to=to), "overrides message"),
        (lambda to: EmailMessage(to=to, attachments=[("big.bin", bytes(26_000_000))]), "the limit is"),
    ],
)
def test_a_message_that_could_not_be_sent_is_refused_at_once(db, make, complaint):
    with pytest.raises((TypeError, ValueError), match=complaint):
        send_mail(make(["ann@example.org"]), key="k")

    assert not Run.objects.exists()
