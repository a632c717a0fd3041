import pytest

from tests.asynchronous import tasks, unguarded  # noqa: F401
from tests.faults.conftest import gate, new_gate  # noqa: F401


@pytest.fixture
def define():
    """A decorator that makes an async function the body of a job, and gives that job."""

    def decorator(function):
        tasks.bodies[:] = [function]
        return tasks.scripted

    yield decorator
    tasks.bodies.clear()
