import pytest

from tests.groups import tasks
from tests.limits.conftest import lane  # noqa: F401


@pytest.fixture
def worker(worker, tune):
    """However slow the machine, no slice runs out."""
    tune("a slice", 60), tune("a round", 1e6), tune("a drain's patience", 60)
    return worker


@pytest.fixture
def inside():
    """A decorator: its function is called inside the jobs, with the run and the item or items."""
    yield tasks.extras.append
    tasks.extras.clear()


@pytest.fixture(params=[tasks.drained, tasks.batched], ids=["drain", "batch"])
def task(request):
    return request.param
