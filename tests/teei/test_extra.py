import tomllib

import pytest
from django.core.exceptions import ImproperlyConfigured

from teei import extra
from tests.teei.environments import load


def test_the_oldest_versions_are_those_of_the_extra(pytestconfig):
    project = tomllib.loads((pytestconfig.rootpath / "pyproject.toml").read_text())["project"]
    floors = [requirement.partition(",")[0] for requirement in project["optional-dependencies"]["site"]]
    assert floors == [f"{package}>={version}" for package, version in extra.OLDEST.items()]


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Puts a package's metadata ahead of the real one's."""

    def install(package, version):
        (info := tmp_path / f"{package}-{version}.dist-info").mkdir()
        (info / "METADATA").write_text(f"Name: {package}\nVersion: {version}\n")
        monkeypatch.syspath_prepend(tmp_path)

    return install


@pytest.mark.parametrize(
    ("version", "will_do"), [("23.0.0", False), ("25.0.9", False), ("25.1", True), ("100.0", True)]
)
def test_a_projects_own_older_package_does_not_count(install, version, will_do):
    install("gunicorn", version)
    assert extra.has("gunicorn") is will_do


def test_a_sentry_sdk_that_cannot_be_told_what_to_leave_out_is_refused(install):
    install("sentry_sdk", "2.68.0")
    with pytest.raises(ImproperlyConfigured, match="SENTRY_DSN needs sentry-sdk 3") as error:
        load(SENTRY_DSN="http://hunter2@127.0.0.1/1")
    assert "hunter2" not in str(error.value)
