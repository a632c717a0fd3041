import pytest

from tests.health.scene import Scene


@pytest.fixture
def scene(monkeypatch, worker):
    return Scene(monkeypatch, worker)
