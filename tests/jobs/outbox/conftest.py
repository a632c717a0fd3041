import pytest

from tests.jobs.outbox.servers import web_server


@pytest.fixture
def web():
    with web_server() as server:
        yield server
