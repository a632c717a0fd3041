import pytest
from celery import current_app

from tests.health.conftest import scene, web  # noqa: F401


@pytest.fixture(autouse=True)
def no_pinned_entries(monkeypatch):
    monkeypatch.setitem(current_app.conf.changes, "CELERY_BEAT_SCHEDULE", {})
