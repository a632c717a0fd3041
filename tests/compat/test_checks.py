"""A version that we do not support, or have not met, is named with what to do."""

import tomllib
from pathlib import Path

import pytest
from billiard import common
from celery import Celery
from celery.app import trace
from celery.worker import control, state
from django.core import checks
from django.db.models.sql import Query
from kombu import Connection

from teei.jobs.compat import support

pytestmark = pytest.mark.versions
OURS = ("teei.E012", "teei.W011", "teei.W012", "teei.W013")


def found():
    return {m.id: f"{m.msg} {m.hint}" for m in checks.run_checks(tags=["jobs"]) if m.id in OURS}


def test_the_installed_versions_are_supported():
    assert found() == {}


@pytest.mark.parametrize(
    ("package", "version", "id", "words"),
    [
        ("celery", "5.3.6", "teei.E012", "does not support celery 5.3.6. Install 'celery>=5.4,<5.8'"),
        ("django", "5.1.15", "teei.E012", "does not support django 5.1.15"),
        ("django-celery-beat", "2.7.0", "teei.E012", "Install 'django-celery-beat>=2.8"),
        ("redis", "4.6.0", "teei.E012", "Install 'redis>=5.0"),
        ("celery", "6.0.0", "teei.E012", "With celery 6.0.0, teei cannot find the app"),
        ("celery", "5.8.0rc1", "teei.W011", "not been tested with celery 5.8.0rc1"),
        ("celery", "5.10.0", "teei.W011", "not been tested with celery 5.10.0"),
        ("sentry-sdk", "1.45.1", "teei.W012", "Install 'sentry-sdk>=2.0,<4'"),
        ("sentry-sdk", "4.0.0", "teei.W012", "sends no check-ins"),
    ],
)
def test_another_version_is_named(pretend, package, version, id, words):
    pretend(package, version)
    assert words in found()[id]
    assert ("teei.E012" in found()) == (id == "teei.E012")


@pytest.mark.parametrize(
    ("owner", "names", "words"),
    [
        (common, ["terminate_handler_fired", "_should_have_exited"], "tell a stopped worker from a crashed run"),
        (trace, ["fast_trace_task"], "claim a run before its task starts"),
        (trace, ["trace_ok_t"], "ignore a message"),
        (state, ["revoked"], "tell which messages a worker holds"),
        (control, ["_revoke"], "hear of a revoked task"),
        (Connection, ["_reraise_as_library_errors"], "run a project's hooks without sending"),
        (Query, ["combinator"], "see whether a queryset can be swept"),
    ],
)
def test_a_private_name_that_has_gone_is_an_error_whatever_the_version(monkeypatch, owner, names, words):
    for name in names:
        monkeypatch.delattr(owner, name, raising=False)
    assert words in found()["teei.E012"]


@pytest.mark.parametrize(
    ("kombu", "redis", "broker", "refused"),
    [
        ("5.7.0", "5.3.1", "redis://", True),
        ("5.7.0", "6.1.0", "redis://", False),
        ("5.6.2", "5.3.1", "redis://", False),
        ("5.7.0", "5.3.1", "memory://", False),
    ],
)
def test_a_redis_py_that_kombu_refuses_is_named(pretend, monkeypatch, kombu, redis, broker, refused):
    pretend("kombu", kombu)
    pretend("redis", redis)
    monkeypatch.delenv("CELERY_BROKER_URL", raising=False)
    reasons = support.obstacles(Celery(broker=broker, set_as_current=False, fixups=[]))
    assert ["Require 'celery[redis]'" in reason for reason in reasons] == [True] * refused


def test_psycopg2_is_named(tmp_path, monkeypatch):
    (tmp_path / "psycopg2.py").touch()
    monkeypatch.syspath_prepend(tmp_path)
    assert "psycopg 3, which Django therefore uses" in found()["teei.W013"]


def test_the_checks_and_the_installer_have_the_same_floors():
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
    floors = dict(requirement.replace("[binary]", "").split(">=") for requirement in project["dependencies"])
    ours = {tested.package: tested.lowest for tested in support.TESTED if tested.package not in ("kombu", "billiard")}
    assert ours.items() <= floors.items()
