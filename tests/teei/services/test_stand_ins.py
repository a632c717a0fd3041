from uuid import uuid4

import pytest
from django.core.mail import EmailMessage
from django.core.management import CommandError, call_command

from teei.jobs.outbox import fetch, send_mail
from teei.services.video import Video
from tests.teei.programmes import minutes


def test_mail_reaches_a_page_that_says_what_it_is_and_keeps_text_as_text(stand_ins, settings, worker):
    settings.EMAIL_BACKEND = "teei.services.stand_ins.mail.EmailBackend"
    send_mail(EmailMessage("Привіт <b>", "Blåbær <i>", to=["a@example.test"]), key="hello")
    assert worker.drain() == ["SUCCESS"]
    page = fetch("GET", stand_ins.url, timeout=5).body.decode()
    assert all(text in page for text in ("not real services", "Привіт &lt;b&gt;", "Blåbær &lt;i&gt;"))


def test_the_command_says_what_to_do_without_an_address_or_with_a_taken_one(stand_ins, settings):
    with pytest.raises(CommandError, match="Put a free port in STAND_INS_URL"):
        call_command("standins")
    settings.STAND_INS_URL = ""
    with pytest.raises(CommandError, match="STAND_INS_URL is not set"):
        call_command("standins")


def test_the_page_counts_the_rooms_that_are_open_and_those_that_were_deleted(stand_ins):
    video, names = Video(), [uuid4() for _ in range(3)]
    for name in names:
        video.create_room(name, minutes(60))
    video.delete_room(names[0]), video.delete_room(names[0]), video.delete_room(uuid4())
    page = fetch("GET", stand_ins.url, timeout=5).body.decode()
    assert "2 rooms created and still open. Rooms and recordings deleted: 1." in page
