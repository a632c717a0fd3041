import pytest

from tests.flows import tasks


@pytest.fixture
def define():
    """A decorator that makes a function the body of the job of the same name, and gives that job."""

    def decorator(function):
        tasks.written[function.__name__] = function
        return getattr(tasks, function.__name__)

    yield decorator
    tasks.written.clear()
