import pytest

from teei.jobs.compat import versions
from tests.compat.pretending import describe


@pytest.fixture
def pretend(tmp_path, monkeypatch):
    """`pretend("celery", "5.3.6")`, in this process."""

    def pretend(package, version):
        monkeypatch.syspath_prepend(describe(tmp_path / f"{package}-{version}", package, version))
        versions.installed.cache_clear()

    yield pretend
    versions.installed.cache_clear()


@pytest.fixture
def cluster(cluster):
    cluster.settings["CELERY_IMPORTS"] = ["tests.compat.pretending", "tests.compat.tasks"]
    return cluster
