import pytest

from tests.jobs.outbox.servers import MailServer, web_server


@pytest.fixture
def web():
    with web_server() as server:
        yield server


@pytest.fixture
def smtp(settings):
    server = MailServer()
    settings.EMAIL_BACKEND = "django.core.mail.backends.smtp.EmailBackend"
    settings.EMAIL_HOST, settings.EMAIL_PORT, settings.EMAIL_USE_TLS = "127.0.0.1", server.port, False
    server.start()
    yield server
    server.stop()
