import gzip
import subprocess
import sys

import dj_database_url
import pytest
from django.core.exceptions import ImproperlyConfigured

from tests.jobs.outbox.servers import web_server
from tests.teei.environments import REQUIRED, load
from tests.teei.programmes import bare_environment


def test_the_defaults_are_those_of_production():
    settings = load()
    assert not any(
        settings[name] for name in ("DEBUG", "HEALTH_TOKEN", "PROBES_ALLOW_PRIVATE", "SECURE_PROXY_SSL_HEADER")
    )
    assert all(settings[name] for name in ("SECURE_SSL_REDIRECT", "SESSION_COOKIE_SECURE", "SECURE_HSTS_SECONDS"))
    assert "JOBS_ARMED" not in settings


@pytest.mark.parametrize("name", REQUIRED)
def test_a_missing_variable_is_named(name):
    with pytest.raises(ImproperlyConfigured, match=f"{name} is not set"):
        load(**{name: " "})


@pytest.mark.parametrize(
    ("typed", "armed"),
    [
        ("*", ["*"]),
        (" None ", []),
        ("Reminders, NO_SHOWS\r\n", ["reminders", "no-shows"]),
        ("default maintenance", ["default", "maintenance"]),
    ],
)
def test_groups_are_read_as_people_type_them(typed, armed):
    assert load(JOBS_ARMED=typed)["JOBS_ARMED"] == armed


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("ENVIRONMENT", "prod"),
        ("JOBS_ARMED", "reminder"),
        ("JOBS_ARMED", "none,*"),
        ("HTTPS", "maybe"),
        ("EMAIL_PORT", "smtp"),
        ("VIDEO_URL", "user:hunter2@video.test"),
        ("DATABASE_URL", "user:hunter2@db.test/teei"),
        ("DATABASE_URL", "mysql://user:hunter2@db.test/teei"),
        ("DATABASE_URL", "postgres://user:hunter2/x@db.test/teei"),
        ("DATABASE_URL", "postgres://db.test/teei?pool=hunter2"),
        ("STAND_INS_URL", "http://127.0.0.1:8025"),
    ],
)
def test_a_bad_value_is_named_and_no_password_is_repeated(name, value):
    with pytest.raises(ImproperlyConfigured, match=name) as error:
        load(**{name: value})
    assert "hunter2" not in str(error.value)


@pytest.mark.parametrize(
    "url",
    [
        "postgres://me:secret@db.test:6432/teei",
        "PostgreSQL://me@db.test/teei?sslmode=require&application_name=007",
        "pgsql://me%40corp:p%2Fw%23@[::1]:5432/my%20db",
        "postgres://me:bare@and%and:colon@db.test/teei",
        "postgres://me@%2Fcloudsql%2FProject%3Aregion%3Adb/teei",
        "postgres:///teei?host=/run/postgresql&sslmode=",
        "postgres://a.test,b.test/teei?target_session_attrs=read-write&options=-c+search_path=site",
        "postgres://db.test/teei?currentSchema=my%20si%5Cte,public",
        "postgres://db.test/teei?assume_role=owner&server_side_binding=True&isolation_level=2&prepare_threshold=5",
    ],
)
def test_a_database_url_means_what_it_does_to_dj_database_url(url):
    ours, theirs = load(DATABASE_URL=url)["DATABASES"]["default"], dj_database_url.parse(url)
    assert ours["OPTIONS"] == {"connect_timeout": 5, **theirs.get("OPTIONS", {})}
    for part in ("ENGINE", "USER", "PASSWORD", "HOST", "PORT", "NAME"):
        assert ours[part] == theirs[part]


def test_a_preview_believes_none_of_productions_variables():
    channels = ["HEALTH_PING_URL", "HEALTH_ALERT_WEBHOOKS", "HEALTH_PEERS", "VIDEO_URL", "PUSH_URL", "EVENHALL_URL"]
    inherited = {"JOBS_ARMED": "*", "JOBS_DEPLOYMENT": "language", **dict.fromkeys(channels, "https://example.test")}
    assert all(load(**inherited)[name] for name in ["JOBS_ARMED", *channels])
    preview = load(ENVIRONMENT=" Preview ", **inherited)
    assert not any(preview[name] for name in ["JOBS_ARMED", *channels])
    assert preview["JOBS_DEPLOYMENT"] != preview["JOBS_OWNER"]
    assert "dummy" in preview["EMAIL_BACKEND"]


def test_sentry_gets_the_error_and_nothing_about_the_learner():
    script = """
import logging, os, sentry_sdk, teei.settings
from celery import Celery

@Celery().task
def remind(address):
    logging.warning("Writing to %s", address)
    raise LookupError

remind.apply([os.environ["ADDRESS"]])
sentry_sdk.flush(10)
"""
    with web_server() as sentry:
        env = bare_environment(
            **REQUIRED, ADDRESS="learner@example.test", SENTRY_DSN=sentry.url.replace("//", "//key@").rstrip("/") + "/1"
        )
        subprocess.run([sys.executable, "-c", script], env=env, check=True, timeout=60)
    sent = b"".join(gzip.decompress(request.body) for request in sentry.received)
    assert b"LookupError" in sent
    assert b"learner@example.test" not in sent
