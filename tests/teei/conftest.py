from threading import Thread

import pytest
from django.core import mail

from teei.services.stand_ins.server import StandIns
from tests.jobs.outbox.servers import MailServer
from tests.teei.staff import Staff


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


@pytest.fixture
def smtp(settings):
    server = MailServer()
    settings.EMAIL_BACKEND = "django.core.mail.backends.smtp.EmailBackend"
    settings.EMAIL_HOST, settings.EMAIL_PORT, settings.EMAIL_USE_TLS = "127.0.0.1", server.port, False
    server.start()
    yield server
    server.stop()


@pytest.fixture
def work(worker, settings):
    """Call it to run what is queued, in both deployments."""

    def work():
        settings.JOBS_DEPLOYMENT = "mentorship"
        worker.drain("mentorship")
        settings.JOBS_DEPLOYMENT = "default"
        worker.drain()

    return work


@pytest.fixture
def inbox(smtp, work, stand_ins):
    """Call it to run what is queued, and get what a real mail server has taken for a person."""

    def inbox(person):
        work()
        return [message for message in smtp.received if message.recipients == [person.email]]

    return inbox


@pytest.fixture
def staff(transactional_db, broker, admin_client):
    return Staff(admin_client)
