from threading import Thread

import pytest
from django.core import mail

from teei.services.stand_ins.server import StandIns


@pytest.fixture(autouse=True)
def site_url(settings):
    settings.SITE_URL = "http://localhost"


@pytest.fixture
def stand_ins(settings):
    with StandIns() as server:
        Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        settings.STAND_INS_URL = server.url
        settings.VIDEO_URL, settings.PUSH_URL = f"{server.url}/video", f"{server.url}/push"
        yield server
        server.shutdown()


@pytest.fixture
def delivered(worker):
    """Call it to run what is queued, and get all the mail sent so far."""

    def deliver():
        worker.drain()
        return mail.outbox

    return deliver
