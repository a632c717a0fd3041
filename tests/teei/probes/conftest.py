from datetime import timedelta

import pytest
from django.utils import timezone

from teei.probes.models import Server
from tests.jobs.outbox.servers import web_server


@pytest.fixture
def web(settings):
    settings.PROBES_ALLOW_PRIVATE = True
    with web_server() as server:
        yield server


@pytest.fixture
def add_servers(web, transactional_db):
    """Servers at /0, /1, ... of the loopback server. The higher its number, the longer one has been due."""

    def server(number, fields):
        due_at = timezone.now() - timedelta(seconds=number + 1)
        return Server(**{"name": f"Server {number}", "url": f"{web.url}/{number}", "due_at": due_at, **fields})

    def add(count, **fields):
        first = Server.objects.count()
        return Server.objects.bulk_create(server(number, fields) for number in range(first, first + count))

    return add
