import pytest
from celery import current_app
from celery.app.amqp import AMQP

from tests.faults.conftest import cluster, gate, new_gate  # noqa: F401


@pytest.fixture
def configure(settings, monkeypatch):
    """Changes the Celery settings that an app reads only once, such as `task_routes`."""
    app = current_app._get_current_object()

    def change(**changes):
        for name, value in changes.items():
            setattr(settings, f"CELERY_{name.upper()}", value)
        monkeypatch.setitem(vars(app), "amqp", AMQP(app))

    return change
