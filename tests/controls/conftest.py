import pytest

from tests.faults.conftest import gate, new_gate  # noqa: F401


@pytest.fixture
def cluster(cluster):
    cluster.settings["CELERY_IMPORTS"] = ["tests.controls.tasks", "tests.controls.unguarded"]
    return cluster
