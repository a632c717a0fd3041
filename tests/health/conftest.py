import pytest

from tests.health.scene import Scene
from tests.health.watching import Watching
from tests.jobs.outbox.servers import web_server


@pytest.fixture
def scene(monkeypatch, worker):
    return Scene(monkeypatch, worker)


@pytest.fixture
def web():
    with web_server() as server:
        yield server


@pytest.fixture
def hook(settings):
    """The only channel for alerts."""
    with web_server() as server:
        settings.HEALTH_ALERT_WEBHOOKS = [f"{server.url}/secret-path"]
        settings.HEALTH_ALERT_EMAILS = []
        yield server


@pytest.fixture
def watch(scene, hook, monkeypatch):
    return Watching(scene, hook, monkeypatch)
