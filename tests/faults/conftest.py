from itertools import count

import pytest

from tests.faults.gates import Gate


@pytest.fixture
def cluster(cluster):
    cluster.settings["CELERY_IMPORTS"] = ["tests.faults.tasks", "tests.support.unguarded"]
    return cluster


@pytest.fixture
def new_gate(tmp_path):
    numbers = count()
    return lambda: Gate(tmp_path / f"gate-{next(numbers)}")


@pytest.fixture
def gate(new_gate):
    return new_gate()
