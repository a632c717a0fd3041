"""Every pytest process has a PostgreSQL and a Redis of its own, which a test may stop and start."""

import os
from contextlib import ExitStack

import dj_database_url
import pytest
import redis
from celery import current_app
from django.conf import settings
from django.db import connection, connections
from django.test import TransactionTestCase

from teei.jobs.db import own
from teei.jobs.policies import registry
from teei.stack.servers import Postgres, Redis
from tests.support import driver, seams
from tests.support.cluster import Cluster
from tests.support.engine import SimulatedWorker
from tests.support.unguarded import without

KEPT_TABLES = {"django_migrations", "django_content_type", "auth_permission"}


def pytest_collection_modifyitems(items):
    """These are few and slow. Left to the end, they would keep one process busy while the others had nothing to do."""
    items.sort(key=lambda item: not item.nodeid.startswith(("tests/chaos/", "tests/teei/stack/", "tests/parity/")))


@pytest.fixture(scope="session")
def postgres(tmp_path_factory):
    # Killing the server loses nothing without fsync; only a crash of the machine would.
    with Postgres(tmp_path_factory.mktemp("postgres"), options=["fsync=off"]) as server:
        yield server


@pytest.fixture(scope="session")
def redis_server(tmp_path_factory):
    with Redis(tmp_path_factory.mktemp("redis"), persist=False) as server:
        os.environ["CELERY_BROKER_URL"] = server.url
        yield server


@pytest.fixture(scope="session")
def django_db_modify_db_settings(postgres, redis_server):
    address = dj_database_url.parse(postgres.url)
    settings.DATABASES["default"].update({key: address[key] for key in ("NAME", "USER", "PASSWORD", "HOST", "PORT")})
    registry.load()


@pytest.fixture(scope="session", autouse=True)
def quick_flush():
    """Deleting a few rows takes a hundredth of the time of truncating every table and making the permissions again."""

    def flush(_):
        tables = set(connection.introspection.django_table_names(only_existing=True)) - KEPT_TABLES
        with connection.cursor() as cursor:
            deletes = "".join(f'DELETE FROM "{table}";' for table in tables)
            cursor.execute(f"SELECT set_config('session_replication_role', 'replica', true); {deletes}")

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(TransactionTestCase, "_fixture_teardown", flush)
        yield


@pytest.fixture(autouse=True)
def the_projects_connection():
    """A beat that a test builds in this thread makes the connection its own, which the next test must not inherit."""
    yield
    if connection.settings_dict.get(own.MARK):
        connection.close()
        connection.settings_dict = connections.settings["default"]


@pytest.fixture
def broker(redis_server):
    """A client of the empty broker."""
    driver.disconnect_from_broker()
    with ExitStack() as taken:  # Celery's own connections may date from before another test restarted Redis.
        for _ in range(3):
            taken.enter_context(current_app.pool.acquire(block=True)).collect()
    with redis.Redis.from_url(redis_server.url) as client:
        client.flushall()
        yield client
    redis_server.start()


@pytest.fixture
def worker(transactional_db, broker):
    return SimulatedWorker(broker)


@pytest.fixture
def remove_guard():
    """Removes guards of `unguarded.REMOVALS` for the rest of the test. Ask for it after the database."""
    with ExitStack() as removed:
        yield lambda *guards: removed.enter_context(without(*guards))


@pytest.fixture
def tune(monkeypatch):
    """Replaces one of `seams.SEAMS` for the rest of the test."""
    return lambda seam, value: monkeypatch.setattr(seams.path(seam), value)


@pytest.fixture
def cluster(transactional_db, broker, postgres, redis_server, tmp_path):
    database_url = f"{postgres.url.rpartition('/')[0]}/{connection.settings_dict['NAME']}"
    cluster = Cluster(tmp_path, database_url, redis_server.url)
    yield cluster
    cluster.close()
    postgres.start()
    connections.close_all()
