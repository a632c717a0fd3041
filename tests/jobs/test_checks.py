"""A setting or an option that would break a promise is named."""

import os
import subprocess
import sys
from datetime import timedelta
from itertools import count
from types import SimpleNamespace

import pytest
from celery import current_app
from celery._state import _on_app_finalizers
from celery.beat import BeatLazyFunc
from celery.schedules import crontab

from teei.jobs import checks, job
from tests.club import tasks
from tests.support import driver
from tests.support.engine import entry

numbers = count()


def idle(run):
    pass


def takes_nothing():
    pass


def generates(run):
    yield


def found():
    messages = checks.check_configuration() + checks.check_deployment()
    return "\n".join(f"{message.obj}: {message.msg}" for message in messages)


@pytest.fixture
def declare():
    tasks_before, finalizers = set(current_app.tasks), set(_on_app_finalizers)
    yield lambda function=idle, **options: job(function, name=f"declared.{next(numbers)}", **options)
    for name in set(current_app.tasks) - tasks_before:
        if name.startswith("declared."):
            del current_app.tasks[name]
    _on_app_finalizers.intersection_update(finalizers)


def test_sound_options_pass(declare):
    task = declare(time_limit=timedelta(minutes=5), budget=60, catch_up=" ALL", lane="Pair", rate_limit="1/s", grace=0)
    assert task.name not in found()
    policy = driver.policy(task)
    assert (policy.time_limit, policy.catch_up, policy.lane, task.rate_limit) == (300, "all", "pair", "1/s")
    assert (task.acks_late, task.reject_on_worker_lost, isinstance(task._get_current_object(), current_app.Task)) == (
        True,
        False,
        True,
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"timelimit": 5}, "'timelimit' is not an option. Did you mean 'time_limit'?"),
        ({"time_limit": "5m"}, "time_limit='5m' must be a number of seconds"),
        ({"time_limit": 10, "budget": 20}, "longer than time_limit"),
        ({"lease": 0}, "lease=0 must be"),
        ({"attempts": True}, "attempts=True must be a whole number"),
        ({"catch_up": "some"}, '"latest" or "all"'),
        ({"overlap": "no"}, "True or False"),
        ({"lane": "pari"}, "Lane 'pari' is not in JOBS_LANES. Did you mean 'pair'?"),
        ({"autoretry_for": [Exception]}, "Celery's way to retry"),
        ({"acks_late": False}, "acks_late must stay True"),
        ({"bind": True}, "first argument is its run"),
        ({"watch": False}, "plain tasks only"),
        ({"function": takes_nothing}, "takes its run as the first argument"),
        ({"function": generates}, "would do no work"),
    ],
)
def test_a_bad_option_is_named(declare, options, message):
    task = declare(**options)
    assert any(task.name in line and message in line for line in found().splitlines())


def test_a_job_with_a_bad_option_does_not_run(declare, db):
    with pytest.raises(Exception, match="at_most_once='yes' must be"):
        declare(at_most_once="yes")()


@pytest.mark.parametrize(
    ("setting", "value", "message"),
    [
        ("JOBS_ARMED", True, "must be a list of groups"),
        ("JOBS_ARMED", None, "JOBS_ARMED is not set"),
        ("JOBS_ARMED", ["defualt"], "Did you mean 'default'?"),
        ("JOBS_LANES", {"pair": 0}, "seats is 0; it must be a whole number"),
        ("JOBS_DATABASE", "nowhere", "an alias in DATABASES"),
        ("DATABASE_ROUTERS", [SimpleNamespace(db_for_write=lambda _: "other")], "Django writes them to 'other'"),
        ("JOBS_TASKS", {"a.b": {"overlapp": False}}, "Did you mean 'overlap'?"),
        ("JOBS_DEPLOYMENT", "preview-12", "A preview is armed"),
        ("JOBS_HISTORY_DAYS", 0, "JOBS_HISTORY_DAYS"),
        ("JOBS_KEY_DAYS", {"tests.club.tasks.keyd": 90}, "Did you mean 'tests.club.tasks.keyed'?"),
        ("USE_TZ", False, "USE_TZ must be True"),
        ("CELERY_TASK_PROTOCOL", 1, "task_protocol must be 2"),
        ("CELERY_WORKER_CANCEL_LONG_RUNNING_TASKS_ON_CONNECTION_LOSS", True, "stops healthy runs"),
        ("CELERYBEAT_SCHEDULER", "redbeat.RedBeatScheduler", "another scheduler, redbeat"),
        ("CELERY_BEAT_SCHEDULE", {"e": entry(5, "notee")}, "Did you mean 'tests.club.tasks.note'?"),
        ("CELERY_BEAT_SCHEDULE", {"e": entry(5, tasks.keyed)}, "missing a required argument: 'key'"),
        ("CELERY_BEAT_SCHEDULE", {"e": entry(5, tasks.plain, kwargs={"txt": 1})}, "unexpected keyword argument"),
        ("CELERY_BEAT_SCHEDULE", {"e": entry(0)}, "cannot be scheduled"),
        ("CELERY_BEAT_SCHEDULE", {"e": entry("0 * * * *")}, "is not a number of seconds, a timedelta or a crontab"),
        ("CELERY_BEAT_SCHEDULE", {"e": entry(5, args=[BeatLazyFunc(int)])}, "Compute the value in the task"),
        ("CELERY_BEAT_SCHEDULE", {"e": entry(5, option={})}, "Did you mean 'options'?"),
        ("CELERY_BEAT_SCHEDULE", {"e": entry(5, relative=True)}, "relative=True has no effect"),
        ("CELERY_BEAT_SCHEDULE", {"e": entry(crontab(), options={"link": object()})}, "'link' is left out"),
    ],
)
def test_a_bad_setting_is_named(settings, setting, value, message):
    assert message not in found()
    setattr(settings, setting, value)
    assert message in found()


def test_a_bad_zone_is_named(cluster):
    assert "'Mars/Olympus', is unknown" in cluster.run("check", CELERY_TIMEZONE="Mars/Olympus").stderr


def test_sqlite_migrates_but_beat_and_jobs_refuse_it(cluster, tmp_path):
    cluster.database_url = f"sqlite:///{tmp_path}/db.sqlite3"
    script = (
        "from django.core.management import call_command as c; c('migrate'); from tests.club import tasks; tasks.note()"
    )
    called = cluster.run("shell", "-c", script)
    assert "Applying teei_jobs.0001_initial... OK" in called.stdout
    assert "Jobs need PostgreSQL" in called.stderr.splitlines()[-1]
    beat = [sys.executable, "-m", "celery", "-A", "tests.club.celery", "beat"]
    refused = subprocess.run(beat, env=cluster.environment({}), capture_output=True, text=True, timeout=120)
    assert refused.returncode != os.EX_OK
    assert "Jobs need PostgreSQL" in refused.stdout + refused.stderr
