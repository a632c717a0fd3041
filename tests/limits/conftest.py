import pytest


@pytest.fixture
def lane(settings):
    """Gives the lane "crm" these limits."""

    def limit(**limits):
        settings.JOBS_LANES = {**settings.JOBS_LANES, "crm": limits}

    limit(seats=1)
    return limit
