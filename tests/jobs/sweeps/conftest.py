import pytest

from tests.jobs.sweeps.helpers import scripted


@pytest.fixture
def options(settings):
    """Sets the options of the scripted job."""

    def choose(**options):
        settings.JOBS_TASKS = {scripted.name: options}

    return choose
