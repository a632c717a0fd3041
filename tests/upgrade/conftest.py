"""Starting processes is what costs, so the tests of one file share a database, and what runs on it."""

import pytest
import redis
from django.db import connection, connections
from psycopg import connect

from teei.jobs.compat.versions import Range
from tests.support.cluster import ROOT
from tests.upgrade.releases import Release, unpack_release_1

DATABASE = "release_1"


@pytest.fixture(scope="session")
def release_1_code(tmp_path_factory):
    if Range("celery", "5.7").too_old:
        pytest.skip("Release 1 needs Celery 5.7.")
    return unpack_release_1(tmp_path_factory.mktemp("release-1"))


@pytest.fixture(scope="module")
def empty_database(django_db_modify_db_settings, django_db_blocker, postgres, redis_server):
    """Its URL. It has no tables, and this process's models read it in place of the usual one."""

    def on_the_server(statement):
        with connect(postgres.url, autocommit=True) as server:
            server.execute(statement)
        with redis.Redis.from_url(redis_server.url) as broker:
            broker.flushall()

    on_the_server(f"CREATE DATABASE {DATABASE}")
    with django_db_blocker.unblock(), pytest.MonkeyPatch.context() as patch:
        connections.close_all()
        patch.setitem(connection.settings_dict, "NAME", DATABASE)
        yield f"{postgres.url.rpartition('/')[0]}/{DATABASE}"
        connections.close_all()
    on_the_server(f"DROP DATABASE {DATABASE} WITH (FORCE)")


@pytest.fixture(scope="module")
def releases(release_1_code, empty_database, redis_server, tmp_path_factory):
    """The old and the new, on a database that release 1 has made."""
    logs = tmp_path_factory.mktemp("upgrade")
    old = Release("old", release_1_code, logs / "old", empty_database, redis_server.url)
    new = Release("new", ROOT, logs / "new", empty_database, redis_server.url)
    try:
        old.command("migrate")
        yield old, new
    finally:
        old.close()
        new.close()


@pytest.fixture(autouse=True)
def logs(releases):
    """pytest shows them when a test fails."""
    yield
    for member in (member for release in releases for member in release.members):
        print(f"--- {member.name} ---\n{member.output[-3000:]}")
